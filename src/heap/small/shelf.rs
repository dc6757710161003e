//! A shelf: one class's sub-bags in one arena, and the order in which refills take from them.
//!
//! Each of its sub-bags is in one of its two lists. The arena's lock guards them.

use core::iter::successors;

use super::class::Class;
use super::sub_bag::SubBag;
use crate::heap::list::List;
use crate::sys::atomic::{AtomicUsize, Relaxed};
use crate::sys::meta;

/// A sub-bag becomes ready once one of this many of its slots is free. With fewer, a refill would get scattered slots.
const READY_SHARE: usize = 16;
/// It may move to another arena once one of this many is idle.
const SURPLUS_SHARE: usize = 4;
/// Sub-bags whose pages were released lie last too, so the search for an idle one looks at this many.
const SURPLUS_SEARCH: usize = 8;

/// The sub-bags of one class that serve the same takers.
pub struct Shelf {
    /// Those that refills take from, first to last. Each has a free slot.
    ready: List<SubBag>,
    /// Those that have too few free slots, or none.
    waiting: List<SubBag>,
    /// The arena whose lock guards them.
    pub arena: usize,
    /// Their class.
    pub class: Class,
    /// Whether its sub-bags are for its maker alone: they have never been used, and never leave.
    pub is_private: bool,
    /// The bytes of pages that have been made resident for it.
    pub grown: AtomicUsize,
    /// The bytes of pages that it has released, and not wanted again.
    pub released: AtomicUsize,
}

impl Shelf {
    /// An empty shelf.
    pub fn new(arena: usize, class: Class, is_private: bool) -> Option<&'static Self> {
        let (ready, waiting, grown, released) = Default::default();
        Some(meta::place(Self { ready, waiting, arena, class, is_private, grown, released })?)
    }

    /// The free slots at which `sub_bag` becomes ready.
    pub fn threshold(sub_bag: &SubBag) -> usize {
        (sub_bag.usable.get() / READY_SHARE).max(1)
    }

    /// The sub-bag that the next refill takes from.
    #[inline(always)]
    pub fn first_ready(&self) -> Option<&'static SubBag> {
        self.ready.first()
    }

    /// A sub-bag that another arena may have in place of a new one: one that has many idle slots, and that this shelf will
    /// not soon want, since it has others or `is_abandoned`.
    pub fn surplus(&self, is_abandoned: bool) -> Option<&'static SubBag> {
        let is_idle =
            |sub_bag: &&SubBag| sub_bag.idle().min(sub_bag.free.get()) * SURPLUS_SHARE >= sub_bag.usable.get();
        let from_last = successors(self.ready.last(), |sub_bag| self.ready.before(sub_bag));
        from_last.take(SURPLUS_SEARCH).find(is_idle).filter(|found| is_abandoned || !found.is_first_ready())
    }

    /// Makes every sub-bag ready that has a free slot, for when the pool has no more. Answers with the first.
    #[cold]
    pub fn ready_all(&self) -> Option<&'static SubBag> {
        let mut next = self.waiting.first();
        while let Some(sub_bag) = next {
            next = self.waiting.after(sub_bag);
            if sub_bag.free.get() != 0 {
                self.use_last(sub_bag);
            }
        }
        self.first_ready()
    }

    /// Has `sub_bag` be the first that refills take from.
    pub fn use_first(&self, sub_bag: &'static SubBag) {
        debug_assert_ne!(sub_bag.free.get(), 0);
        self.remove(sub_bag);
        sub_bag.is_ready.store(true, Relaxed);
        self.ready.push_front(sub_bag);
    }

    /// Has `sub_bag` be the last that refills take from.
    pub fn use_last(&self, sub_bag: &'static SubBag) {
        debug_assert_ne!(sub_bag.free.get(), 0);
        self.remove(sub_bag);
        sub_bag.is_ready.store(true, Relaxed);
        self.ready.push_back(sub_bag);
    }

    /// Has `sub_bag` wait until enough of it is free.
    pub fn set_aside(&self, sub_bag: &'static SubBag) {
        self.remove(sub_bag);
        self.waiting.push_back(sub_bag);
    }

    /// Takes `sub_bag` out of whichever list it is in.
    pub fn remove(&self, sub_bag: &'static SubBag) {
        debug_assert!(sub_bag.shelf.is(Some(self)));
        if sub_bag.is_ready.load(Relaxed) { &self.ready } else { &self.waiting }.remove(sub_bag);
        sub_bag.is_ready.store(false, Relaxed);
    }

    /// The sub-bag after `last` in a walk through the `ready` list or the other; with no `last`, the first. The walk
    /// starts from those that have been left alone longest, and ends early if `last` has left that list.
    pub fn walk(&self, ready: bool, last: Option<&SubBag>) -> Option<&'static SubBag> {
        match last {
            None if ready => self.ready.last(),
            None => self.waiting.first(),
            Some(last) if !last.shelf.is(Some(self)) || last.is_ready.load(Relaxed) != ready => None,
            Some(last) if ready => self.ready.before(last),
            Some(last) => self.waiting.after(last),
        }
    }
}
