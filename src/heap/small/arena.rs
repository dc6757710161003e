//! Arenas: locked shards of the heap, from which caches take free slots and to which they return them.

use core::ops::Range;
use core::sync::atomic::fence;

use super::Heap;
use super::class::{CLASSES, Class};
use super::list::List;
use super::sub_bag::{Access, Candidate, Plane, Shelf, Slot, SubBag, assign, mask, runs};
use crate::report::{Call, Fault, Kind};
use crate::sys::atomic::{AtomicUsize, Relaxed, Release};
use crate::sys::{Array, Guard, Link, Lock, meta, page_size};

/// Threads meet at an arena only once a batch, so this many serve a large machine too.
pub const ARENAS: usize = 16;
/// Up to this size every page of a run of slots is soon written, so it pays to fault them in at once.
const POPULATED_SLOT: usize = 4096;
/// A system call costs as much as a page, so a shelf that has grown by [`GROWING`] bytes has up to this many
/// faulted in ahead of need, for slots of up to twice that size.
const AHEAD: usize = 32 << 10;
const GROWING: usize = 16 * AHEAD;

/// What an arena's lock guards, besides the sub-bags on its shelves.
#[derive(Default)]
pub struct Holdings {
    /// The sub-bags that have idle slots, and some that had.
    idle: List<1>,
}

/// See the module. The counts change under the lock, and are read without it.
#[derive(Default)]
#[repr(align(128))]
pub struct Arena {
    /// The lock.
    pub holdings: Lock<Holdings>,
    shelves: Array<Link<Shelf>>,
    nurseries: Array<Link<Shelf>>,
    /// The bytes of idle slots.
    pub idle: AtomicUsize,
    /// The bytes of slots that are live or in caches.
    pub out: AtomicUsize,
    /// Idle bytes that may stay beyond the caps, because released pages have been wanted again.
    pub allowance: AtomicUsize,
    /// The live threads whose caches refill from here.
    pub threads: AtomicUsize,
}

/// Adds to a count that the caller's lock guards.
pub fn add(count: &AtomicUsize, bytes: isize) {
    count.store(count.load(Relaxed).wrapping_add_signed(bytes), Relaxed);
}

const UNQUEUED: u8 = 0;
const QUEUED: u8 = 1;
const STIRRED: u8 = 2;

impl Holdings {
    /// Puts an idle slot in `plane` of its sub-bag, which is on `shelf`. Fails if it is there already.
    #[inline(always)]
    fn take_back(&self, shelf: &Shelf, slot: Slot, plane: Plane) -> bool {
        let (sub_bag, bit) = (slot.grid(), 1 << (slot.index() % 64));
        let Some(word) = sub_bag.word_of(plane, slot).filter(|word| word.load(Relaxed) & bit == 0) else {
            return false;
        };
        assign(word, bit, true);
        if matches!(plane, Plane::Free) {
            if sub_bag.free.get() == 0 {
                shelf.sub_bags.push_back(sub_bag);
            }
            sub_bag.free.set(sub_bag.free.get() + 1);
        }
        sub_bag.idle.set(sub_bag.idle.get() + 1);
        self.stir(sub_bag);
        true
    }

    /// Notes that `sub_bag` has more idle slots. Moving it to the back each time would touch its
    /// neighbours' lines, so it is only marked.
    #[inline(always)]
    fn stir(&self, sub_bag: &'static SubBag) {
        if sub_bag.queue.load(Relaxed) == UNQUEUED {
            self.idle.push_back(sub_bag);
        }
        sub_bag.queue.store(STIRRED, Relaxed);
    }

    /// Takes out the sub-bag that has gone longest without getting a slot back, or near enough.
    pub fn pop_idle(&mut self) -> Option<&'static SubBag> {
        loop {
            let sub_bag = self.idle.pop_front()?;
            if sub_bag.queue.load(Relaxed) == QUEUED {
                sub_bag.queue.store(UNQUEUED, Relaxed);
                return Some(sub_bag);
            }
            sub_bag.queue.store(QUEUED, Relaxed);
            self.idle.push_back(sub_bag);
        }
    }
}

impl Arena {
    /// Accounts for `count` slots on `pages` that have been taken from `sub_bag`, and answers with
    /// the bytes of those pages that were not resident.
    #[inline]
    fn lend(
        &self,
        holdings: &Holdings,
        shelf: &Shelf,
        sub_bag: &'static SubBag,
        count: usize,
        pages: u64,
        populate: bool,
    ) -> usize {
        // The marker passes over vacant pages without a lock, so it must not see these slots written and still free.
        fence(Release);
        sub_bag.free.set(sub_bag.free.get() - count);
        if sub_bag.free.get() == 0 {
            shelf.sub_bags.remove(sub_bag);
        }
        self.set_idle(holdings, sub_bag, sub_bag.idle.get().saturating_sub(count));
        add(&self.out, (count * sub_bag.stride()) as isize);
        wake(self, holdings, shelf, sub_bag, pages, populate)
    }

    /// Makes `count` the number of idle slots in `sub_bag`.
    pub fn set_idle(&self, holdings: &Holdings, sub_bag: &'static SubBag, count: usize) {
        let before = sub_bag.idle.get();
        add(&self.idle, (count as isize - before as isize) * sub_bag.stride() as isize);
        sub_bag.idle.set(count);
        if count > before {
            holdings.stir(sub_bag);
        }
    }
}

impl Heap {
    /// An arena's open shelf for a class.
    #[inline]
    pub(super) fn shelf(&self, arena: usize, class: Class) -> Option<&'static Shelf> {
        self.shelf_in(&self.arenas[arena].shelves, Shelf::new(arena, class, Access::Open))
    }

    /// An arena's nursery for a class.
    pub(super) fn nursery(&self, arena: usize, class: Class) -> Option<&'static Shelf> {
        self.shelf_in(&self.arenas[arena].nurseries, Shelf::new(arena, class, Access::Nursery))
    }

    #[inline]
    fn shelf_in(&self, shelves: &Array<Link<Shelf>>, new: Shelf) -> Option<&'static Shelf> {
        let link = shelves.make(CLASSES)?.get(new.class.index())?;
        link.get().or_else(|| {
            let _held = self.arenas[new.arena].holdings.lock();
            if link.get().is_none() {
                link.set(Some(meta::place(new)?));
            }
            link.get()
        })
    }

    /// Locks the arena whose shelf `sub_bag` is on, unless it is on none.
    pub(super) fn lock_home(&self, sub_bag: &SubBag) -> Option<(&'static Shelf, Guard<'_, Holdings>)> {
        loop {
            let shelf = sub_bag.shelf.get()?;
            let holdings = self.arenas[shelf.arena].holdings.lock();
            if sub_bag.shelf.is(Some(shelf)) {
                return Some((shelf, holdings));
            }
        }
    }

    /// Hands `take` `wanted` free slots from `shelf`, in address order within each sub-bag; fewer only
    /// if memory has run out. With `populate`, their pages are faulted in.
    #[inline]
    pub(super) fn take_each(
        &self,
        shelf: &'static Shelf,
        mut wanted: usize,
        populate: bool,
        call: Call,
        mut take: impl FnMut(Candidate),
    ) {
        let arena = &self.arenas[shelf.arena];
        let holdings = arena.holdings.lock();
        let mut fresh = 0;
        while wanted != 0 {
            let Some(sub_bag) = shelf.sub_bags.first().or_else(|| self.stock(shelf)) else { break };
            let (count, pages) = sub_bag.take_free(0..usize::MAX, wanted, &mut take);
            fresh += arena.lend(&holdings, shelf, sub_bag, count, pages, populate);
            wanted -= count;
        }
        drop(holdings);
        self.make_room(fresh, call);
    }

    /// Hands `take` up to `wanted` of the free ones among a sub-bag's `slots`, and answers with their number.
    pub(super) fn take_among(
        &self,
        sub_bag: &'static SubBag,
        slots: Range<usize>,
        wanted: usize,
        call: Call,
        take: impl FnMut(Candidate),
    ) -> usize {
        let Some((shelf, holdings)) = (wanted != 0).then(|| self.lock_home(sub_bag)).flatten() else { return 0 };
        let (count, pages) = sub_bag.take_free(slots, wanted, take);
        let fresh = self.arenas[shelf.arena].lend(&holdings, shelf, sub_bag, count, pages, false);
        drop(holdings);
        self.make_room(fresh, call);
        count
    }

    /// Puts a sub-bag from the pool on a shelf. One for contexts has never been used.
    #[cold]
    pub(super) fn stock(&self, shelf: &'static Shelf) -> Option<&'static SubBag> {
        let mut pool = self.pool.lock();
        let sub_bag = pool.take(self, shelf.class, !shelf.is_open())?;
        if !shelf.is_open() || self.has_sweep {
            sub_bag.window.store(Class::NONE.index() as u8, Relaxed);
        }
        sub_bag.new.set(0);
        sub_bag.shelf.set(Some(shelf));
        shelf.sub_bags.push_front(sub_bag);
        Some(sub_bag)
    }

    /// Returns freed slots to their sub-bags, for anyone to take.
    #[inline(never)]
    pub(super) fn return_slots(&self, slots: &[Candidate], call: Call) {
        self.put_in(Plane::Free, slots, call);
    }

    /// Returns freed slots to their sub-bags, into `plane`: free, or waiting for a sweep.
    #[inline(always)]
    pub(super) fn put_in(&self, plane: Plane, mut slots: &[Candidate], call: Call) {
        while let [first, rest @ ..] = slots {
            // A sub-bag stays on its shelf while any of its slots is out.
            let Some((home, mut holdings)) = self.lock_home(first.cell().grid()) else {
                self.freed_twice(first.cell(), call);
                slots = rest;
                continue;
            };
            let (arena, mut bytes) = (&self.arenas[home.arena], 0);
            // Slots of several sub-bags come mixed, so to take them in runs would mispredict at every other one.
            while let [slot, rest @ ..] = slots
                && let slot = slot.cell()
                && let Some(shelf) = slot.grid().shelf.get().filter(|shelf| shelf.arena == home.arena)
            {
                if holdings.take_back(shelf, slot, plane) {
                    bytes += slot.grid().stride() as isize;
                } else {
                    self.freed_twice(slot, call);
                }
                slots = rest;
            }
            add(&arena.idle, bytes);
            add(&arena.out, -bytes);
            self.keep_to_cap(arena, &mut holdings, call);
        }
    }

    /// Reports a slot that two racing frees have both put in a cache.
    #[cold]
    pub(super) fn freed_twice(&self, slot: Slot, call: Call) {
        let block = slot.block(slot.record());
        self.report(Fault::new(Kind::DoubleFree, block.map_or(0, |block| block.address), block), call);
    }
}

/// Notes that `pages` are about to be used, and answers with the bytes that were not resident.
fn wake(
    arena: &Arena,
    holdings: &Holdings,
    shelf: &Shelf,
    sub_bag: &'static SubBag,
    mut pages: u64,
    populate: bool,
) -> usize {
    let absent = !sub_bag.resident.load(Relaxed) & !sub_bag.guards.load(Relaxed);
    if pages & absent == 0 {
        return 0;
    }
    let is_growing = populate && shelf.grown.load(Relaxed) >= GROWING;
    let is_dense = sub_bag.stride() <= POPULATED_SLOT << usize::from(is_growing);
    if is_growing && is_dense {
        let next = pages.ilog2() as usize + 1;
        pages |= mask(next..next + AHEAD / page_size()) & sub_bag.pages_of(0..sub_bag.count());
        // Should the growth end here, a release must find these pages.
        holdings.stir(sub_bag);
    }
    let fresh = pages & absent;
    let again = fresh & sub_bag.released.load(Relaxed);
    let bytes = |pages: u64| pages.count_ones() as usize * page_size();
    arena.adapt(bytes(again), bytes(fresh & !again));
    add(&shelf.grown, bytes(fresh) as isize);
    assign(&sub_bag.resident, fresh, true);
    assign(&sub_bag.released, fresh, false);
    if populate {
        // A released slot is read before it is written, which would fault each page in twice.
        let wanted = if is_dense { fresh } else { again };
        runs(wanted).filter_map(|run| sub_bag.run(run)).for_each(|pages| pages.populate());
    }
    bytes(fresh)
}
