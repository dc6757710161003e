//! Arenas: locked shards of the heap, from which caches take free slots and to which they return them.

use super::Heap;
use super::class::{CLASSES, Class};
use super::list::List;
use super::sub_bag::{Plane, Shelf, Slot, SubBag, assign, ones, runs};
use crate::report::{Call, Fault, Kind};
use crate::sys::atomic::{AtomicUsize, Relaxed};
use crate::sys::{Array, Guard, Link, Lock, meta, page_size};

/// Threads meet at an arena only once a batch, so this many serve a large machine too.
pub const ARENAS: usize = 16;
/// Up to this size every page of a run of slots is soon written, so it pays to fault them in at once.
const POPULATED_SLOT: usize = 4096;

/// What an arena's lock guards, besides the sub-bags on its shelves.
#[derive(Default)]
pub struct Holdings {
    /// Sub-bags with idle slots, those that got one longest ago first.
    pub idle: List<1>,
    /// Idle bytes that may stay beyond the cap, because pages released for passing it were soon wanted again.
    pub allowance: usize,
}

/// See the module. The counts change under the lock, and are read without it.
#[derive(Default)]
#[repr(align(128))]
pub struct Arena {
    /// The lock.
    pub holdings: Lock<Holdings>,
    shelves: Array<Link<Shelf>>,
    /// The bytes of idle slots.
    pub idle: AtomicUsize,
    /// The bytes of slots that are live or in caches.
    pub out: AtomicUsize,
    /// The live threads whose caches refill from here.
    pub threads: AtomicUsize,
}

/// Adds to a count that the caller's lock guards.
pub fn add(count: &AtomicUsize, bytes: isize) {
    count.store(count.load(Relaxed).wrapping_add_signed(bytes), Relaxed);
}

impl Arena {
    /// Makes `count` the number of idle slots in `sub_bag`.
    pub fn set_idle(&self, holdings: &Holdings, sub_bag: &'static SubBag, count: usize) {
        let before = sub_bag.idle.get();
        add(&self.idle, (count as isize - before as isize) * sub_bag.stride() as isize);
        sub_bag.idle.set(count);
        if before != 0 && (count == 0 || count > before) {
            holdings.idle.remove(sub_bag);
        }
        if count > before {
            holdings.idle.push_back(sub_bag);
        }
    }
}

impl Heap {
    /// An arena's shelf for a class.
    pub(super) fn shelf(&self, arena: usize, class: Class) -> Option<&'static Shelf> {
        let link = self.arenas[arena].shelves.make(CLASSES)?.get(class.index())?;
        link.get().or_else(|| {
            let _held = self.arenas[arena].holdings.lock();
            if link.get().is_none() {
                link.set(Some(meta::place(Shelf { sub_bags: List::default(), arena, class })?));
            }
            link.get()
        })
    }

    /// Locks the arena whose shelf `sub_bag` is on, unless it is on none.
    pub(super) fn lock_home(&self, sub_bag: &SubBag) -> Option<(&'static Shelf, Guard<'_, Holdings>)> {
        loop {
            let shelf = sub_bag.shelf.get()?;
            let holdings = self.arenas[shelf.arena].holdings.lock();
            if sub_bag.shelf.get().is_some_and(|still| core::ptr::eq(still, shelf)) {
                return Some((shelf, holdings));
            }
        }
    }

    /// Hands `take` up to `wanted` free slots from `shelf`, in address order within each sub-bag;
    /// fewer only if memory has run out. With `populate`, their pages are faulted in.
    #[inline]
    pub(super) fn take_slots(
        &self,
        shelf: &'static Shelf,
        mut wanted: usize,
        populate: bool,
        call: Call,
        mut take: impl FnMut(Slot),
    ) {
        let arena = &self.arenas[shelf.arena];
        let mut holdings = arena.holdings.lock();
        let mut fresh = 0;
        while wanted != 0 {
            let Some(sub_bag) = shelf.sub_bags.first().or_else(|| self.stock(shelf)) else { break };
            let count = wanted.min(sub_bag.free.get());
            let (mut left, mut first, mut last) = (count, usize::MAX, 0);
            for (word, bits) in sub_bag.plane(Plane::Free).iter().enumerate() {
                let mut kept = bits.load(Relaxed);
                for bit in ones(kept).take(left) {
                    last = word * 64 + bit;
                    first = first.min(last);
                    kept &= kept - 1;
                    left -= 1;
                    if let Some(slot) = sub_bag.cell(last) {
                        take(slot);
                    }
                }
                bits.store(kept, Relaxed);
            }
            wanted -= count;
            sub_bag.free.set(sub_bag.free.get() - count);
            if sub_bag.free.get() == 0 {
                shelf.sub_bags.remove(sub_bag);
            }
            arena.set_idle(&holdings, sub_bag, sub_bag.idle.get().saturating_sub(count));
            add(&arena.out, (count * sub_bag.stride()) as isize);
            fresh += wake(&mut holdings, sub_bag, sub_bag.pages_of(first..last + 1), populate);
        }
        drop(holdings);
        if fresh != 0 {
            self.make_room(fresh, call);
        }
    }

    /// Puts a sub-bag from the pool on an empty shelf.
    #[cold]
    fn stock(&self, shelf: &'static Shelf) -> Option<&'static SubBag> {
        let mut pool = self.pool.lock();
        let sub_bag = pool.take(self, shelf.class, false)?;
        sub_bag.new.set(0);
        sub_bag.shelf.set(Some(shelf));
        shelf.sub_bags.push_front(sub_bag);
        Some(sub_bag)
    }

    /// Returns freed slots to their sub-bags, into `plane`: free, or waiting for a sweep.
    #[inline]
    pub(super) fn return_slots(&self, slots: impl Iterator<Item = Slot>, plane: Plane, call: Call) {
        let mut slots = slots.peekable();
        while let Some(first) = slots.peek() {
            // A sub-bag stays on its shelf while any of its slots is out.
            let Some((home, mut holdings)) = self.lock_home(first.grid()) else {
                self.freed_twice(*first, call);
                slots.next();
                continue;
            };
            let arena = &self.arenas[home.arena];
            while let Some(sub_bag) = slots.peek().map(|slot| slot.grid())
                && let Some(shelf) = sub_bag.shelf.get().filter(|shelf| shelf.arena == home.arena)
            {
                let (words, mut count) = (sub_bag.plane(plane), 0);
                while let Some(slot) = slots.next_if(|slot| core::ptr::eq(slot.grid(), sub_bag)) {
                    let bit = 1 << (slot.index() % 64);
                    match words.get(slot.index() / 64).filter(|word| word.load(Relaxed) & bit == 0) {
                        Some(word) => {
                            assign(word, bit, true);
                            count += 1;
                        }
                        None => self.freed_twice(slot, call),
                    }
                }
                if matches!(plane, Plane::Free) && count != 0 {
                    if sub_bag.free.get() == 0 {
                        shelf.sub_bags.push_back(sub_bag);
                    }
                    sub_bag.free.set(sub_bag.free.get() + count);
                }
                arena.set_idle(&holdings, sub_bag, sub_bag.idle.get() + count);
                add(&arena.out, -((count * sub_bag.stride()) as isize));
            }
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
fn wake(holdings: &mut Holdings, sub_bag: &'static SubBag, pages: u64, populate: bool) -> usize {
    let fresh = pages & !sub_bag.resident.load(Relaxed) & !sub_bag.guards.load(Relaxed);
    if fresh == 0 {
        return 0;
    }
    assign(&sub_bag.resident, fresh, true);
    holdings.regret((fresh & sub_bag.evicted.load(Relaxed)).count_ones() as usize * page_size());
    assign(&sub_bag.evicted, fresh, false);
    if populate && sub_bag.stride() <= POPULATED_SLOT {
        runs(fresh).filter_map(|run| sub_bag.run(run)).for_each(|pages| pages.populate());
    }
    fresh.count_ones() as usize * page_size()
}
