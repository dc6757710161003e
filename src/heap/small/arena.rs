//! An arena: a locked shard of the heap, which keeps sub-bags, lends their slots and takes them back.

use core::ops::Range;

use super::class::{CLASSES, Class};
use super::damage;
use super::reserve::Reserve;
use super::sub_bag::{Batch, Bitmap, Shelf, SubBag, assign};
use super::tally::add;
use crate::defence::secrets::Generator;
use crate::heap::common::Common;
use crate::heap::list::List;
use crate::heap::space::policy;
use crate::report::Call;
use crate::sys::atomic::{AtomicUsize, Relaxed, Release};
use crate::sys::bits::{mask, runs};
use crate::sys::{Keeper, Lock, meta, page_size};

/// An arena's sub-bags.
#[derive(Default)]
pub struct Store {
    /// The right to the slots that are at home in them.
    pub keeper: Keeper,
    /// Those that have idle slots, and some that had.
    idle: List<SubBag, 1>,
}

/// What an arena has for the blocks of one class that anyone may get.
pub struct Outlet {
    /// The sub-bags.
    pub shelf: &'static Shelf,
    /// The slots that are between uses.
    pub reserve: Reserve,
    /// How often threads have come for slots.
    pub visits: usize,
    /// Where the patrol of the slots that are at home goes on.
    pub patrolled: Option<(&'static SubBag, usize)>,
}

/// What an arena's lock guards.
pub struct Holdings {
    /// Its sub-bags.
    pub store: Store,
    /// It draws the picks.
    pub generator: Generator,
    /// One for each class that has been used.
    pub outlets: &'static mut [Option<&'static mut Outlet>; CLASSES],
}

/// The counts change under the lock, and are read without it.
#[repr(align(128))]
pub struct Arena {
    /// The lock.
    pub holdings: Lock<Holdings>,
    /// The bytes of slots that came home since their pages were last released.
    pub idle: AtomicUsize,
    /// The bytes of slots that are away from home: live, or in reserves and caches.
    pub out: AtomicUsize,
    /// The slots that are at home and free.
    pub free: AtomicUsize,
    /// The bytes of pages that may be in memory.
    pub resident: AtomicUsize,
    /// Idle bytes that may stay beyond the caps, because released pages have been wanted again.
    pub allowance: AtomicUsize,
    /// The live threads whose caches use it.
    pub threads: AtomicUsize,
}

const UNQUEUED: u8 = 0;
const QUEUED: u8 = 1;
const STIRRED: u8 = 2;

impl Store {
    /// Notes that `sub_bag` has more idle slots. Moving it to the back each time would touch its
    /// neighbours' lines, so it is only marked.
    #[inline(always)]
    fn stir(&self, sub_bag: &'static SubBag) {
        if sub_bag.queue.load(Relaxed) != STIRRED {
            self.stir_anew(sub_bag);
        }
    }

    #[cold]
    fn stir_anew(&self, sub_bag: &'static SubBag) {
        if sub_bag.queue.load(Relaxed) == UNQUEUED {
            self.idle.push_back(sub_bag);
        }
        sub_bag.queue.store(STIRRED, Relaxed);
    }

    /// Takes out the sub-bag that has gone longest without getting a slot back, or near enough.
    pub fn pop_idle(&self) -> Option<&'static SubBag> {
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

impl Outlet {
    /// An empty one.
    pub fn new(common: &Common, arena: usize, class: Class) -> Option<&'static mut Self> {
        let (shelf, reserve) = (Shelf::new(arena, class, false)?, Reserve::new(*common.classes.plan(class))?);
        meta::place(Self { shelf, reserve, visits: 0, patrolled: None })
    }
}

impl Arena {
    /// An arena that has nothing yet.
    pub fn new(common: &Common) -> Option<Self> {
        let holdings =
            Holdings { store: Store::default(), generator: Generator::new(&common.secrets), outlets: meta::zeroed()? };
        let [idle, out, free, resident, allowance, threads] = [0; 6].map(AtomicUsize::new);
        Some(Self { holdings: Lock::new(holdings), idle, out, free, resident, allowance, threads })
    }

    /// Moves the free ones among `slots` of a sub-bag on `shelf` into `batch`, and answers with their number.
    /// If the taker `is_busy`, their pages are faulted in.
    #[inline(always)]
    pub fn lend(
        &self,
        common: &Common,
        store: &mut Store,
        (shelf, sub_bag, slots): (&Shelf, &'static SubBag, Range<usize>),
        batch: &mut Batch,
        is_busy: bool,
    ) -> usize {
        let (count, pages) = sub_bag.take_free(&mut store.keeper, slots, batch);
        sub_bag.free.set(sub_bag.free.get() - count);
        if sub_bag.free.get() == 0 {
            shelf.sub_bags.remove(sub_bag);
        }
        // Parked slots stay idle, whichever others leave.
        let parked: u32 = sub_bag.bitmap(Bitmap::Parked).iter().map(|bits| bits.load(Relaxed).count_ones()).sum();
        let idle = sub_bag.idle.get();
        self.set_idle(store, sub_bag, idle.saturating_sub(count).max(idle.min(parked as usize)));
        add(&self.out, (count * sub_bag.stride()) as isize);
        add(&self.free, -(count as isize));
        if pages & !sub_bag.resident.load(Relaxed) & !sub_bag.guards.load(Relaxed) != 0 {
            common.note_fresh(self.wake(store, shelf, sub_bag, pages, is_busy));
        }
        count
    }

    /// Notes that `pages` are about to be used, and answers with the bytes that were not resident.
    fn wake(&self, store: &Store, shelf: &Shelf, sub_bag: &'static SubBag, mut pages: u64, is_busy: bool) -> usize {
        let intake = policy::intake(sub_bag.stride(), shelf.grown.load(Relaxed), is_busy);
        if intake.ahead != 0 {
            let next = pages.ilog2() as usize + 1;
            pages |= mask(next..next + intake.ahead / page_size()) & sub_bag.pages_of(0..sub_bag.count());
            // Should the growth end here, a release must find these pages.
            store.stir(sub_bag);
        }
        let fresh = pages & !sub_bag.resident.load(Relaxed) & !sub_bag.guards.load(Relaxed);
        let again = fresh & sub_bag.released.load(Relaxed);
        let bytes = |pages: u64| pages.count_ones() as usize * page_size();
        self.allowance
            .store(policy::allowance(self.allowance.load(Relaxed), bytes(again), bytes(fresh & !again)), Relaxed);
        add(&shelf.grown, bytes(fresh) as isize);
        add(&self.resident, bytes(fresh) as isize);
        assign(&sub_bag.resident, fresh, true);
        assign(&sub_bag.released, fresh, false);
        // A released slot is read before it is written, which would fault each page in twice.
        for run in runs(if intake.all { fresh } else { again }) {
            sub_bag.populate(&store.keeper, run, intake.for_writing);
        }
        bytes(fresh)
    }

    /// Takes those slots of `batch` home whose sub-bags are here, as free or as parked. Answers whether any are left.
    #[inline(always)]
    pub fn take_back(&self, common: &Common, store: &mut Store, batch: &mut Batch, park: bool, call: Call) -> bool {
        let (mut count, mut bytes, mut any_left) = (0, 0, false);
        for place in batch {
            let Some(free) = place.take() else { continue };
            let (slot, sub_bag) = (free.slot(), free.slot().array());
            match free.put_back(&mut store.keeper) {
                Err(foreign) => (*place, any_left) = (Some(foreign), true),
                Ok(false) => damage::freed_twice(common, slot, call),
                Ok(true) => {
                    if park {
                        // The bit is read without the lock, and then the sub-bag's addresses.
                        core::sync::atomic::fence(Release);
                        assign(&sub_bag.bitmap(Bitmap::Parked)[slot.index() / 64], 1 << (slot.index() % 64), true);
                    } else if sub_bag.free.add(1) == 0 {
                        sub_bag.relist();
                    }
                    sub_bag.idle.add(1);
                    store.stir(sub_bag);
                    if sub_bag.is_empty() {
                        self.note_empty(store, sub_bag);
                    }
                    (count, bytes) = (count + 1, bytes + sub_bag.stride() as isize);
                }
            }
        }
        add(&self.idle, bytes);
        add(&self.out, -bytes);
        add(&self.free, if park { 0 } else { count });
        any_left
    }

    /// An empty sub-bag that has lost most of its pages counts as idle whole, or a few warm slots would pin much address space.
    #[cold]
    fn note_empty(&self, store: &Store, sub_bag: &'static SubBag) {
        if sub_bag.released.load(Relaxed).count_ones() > sub_bag.resident.load(Relaxed).count_ones() {
            self.set_idle(store, sub_bag, sub_bag.free.get());
        }
    }

    /// Makes `count` the number of idle slots in `sub_bag`.
    pub fn set_idle(&self, store: &Store, sub_bag: &'static SubBag, count: usize) {
        let before = sub_bag.idle.get();
        add(&self.idle, (count as isize - before as isize) * sub_bag.stride() as isize);
        sub_bag.idle.set(count);
        if count > before {
            store.stir(sub_bag);
        }
    }
}
