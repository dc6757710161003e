//! The heap's side of a sweep: freed memory stays parked until no pointer to it has been found.
//!
//! A sweep condemns all that is parked when it begins. Marking pardons what is pointed to, and
//! whatever is still condemned at the end becomes free. A slot has a bit for that, and a large block its `scratch` flag.

use core::fmt;
use core::ops::Range;

use super::sieve::Sieve;
use super::target::SweepTarget;
use crate::heap::Heap;
use crate::heap::large::record::Stage;
use crate::heap::small::damage;
use crate::heap::small::sub_bag::{Bitmap, SubBag, assign};
use crate::heap::small::tally::add;
use crate::report::{self, Call};
use crate::sys::atomic::{Acquire, AtomicBool, Relaxed, Release};
use crate::sys::bits::{ones, runs};

/// What a heap has parked.
pub struct ParkedMemory {
    heap: &'static Heap,
    /// The addresses that were condemned when the sweep began.
    condemned: Sieve,
    /// Whether the next sweep checks the slots that it frees too, which otherwise waits until their reuse.
    thorough: AtomicBool,
}

fn ever_parked(heap: &Heap) -> usize {
    heap.common.parked.as_ref().map_or(0, |bytes| bytes.load(Relaxed))
}

/// The bytes that `heap` has parked now.
pub fn waiting(heap: &Heap) -> usize {
    // In this order the difference is never below zero.
    let unparked = heap.common.unparked.load(Acquire);
    ever_parked(heap) - unparked
}

impl ParkedMemory {
    /// That of `heap`, if it parks.
    pub fn of(heap: &'static Heap) -> Option<Self> {
        heap.common.parked.as_ref().map(|_| Self {
            heap,
            condemned: Sieve::default(),
            thorough: AtomicBool::new(false),
        })
    }

    /// Has the next sweep check every slot that is parked.
    pub fn be_thorough(&self) {
        self.thorough.store(true, Relaxed);
    }

    /// Frees a sub-bag's slots that are still condemned, and checks those that it has pardoned, or if
    /// `thorough`, all.
    fn settle(&self, sub_bag: &'static SubBag, thorough: bool, call: Call) {
        if sub_bag.bitmap(Bitmap::Parked).iter().all(|bits| bits.load(Relaxed) == 0) {
            return;
        }
        let Some((shelf, state)) = self.heap.small.lock_home(sub_bag) else { return };
        let mut count = 0;
        for (word, parked) in sub_bag.bitmap(Bitmap::Parked).iter().enumerate() {
            let condemned = sub_bag.bitmap(Bitmap::Condemned)[word].swap(0, Relaxed);
            // The others are checked before they are reused or released, but these may stay for good.
            let pardoned = sub_bag.bits(Bitmap::Judged, word) & !condemned;
            for bit in ones(sub_bag.bits(Bitmap::Parked, word) & if thorough { u64::MAX } else { pardoned }) {
                let slot = sub_bag.slot(word * 64 + bit);
                slot.and_then(|slot| {
                    slot.if_home(&state.token, |slot| damage::check_free(self.heap.common, slot, call))
                });
            }
            count += (condemned & parked.load(Relaxed)).count_ones() as usize;
            assign(parked, condemned, false);
        }
        if count == 0 {
            return;
        }
        let arena = &self.heap.small.arenas[shelf.arena];
        self.heap.common.unparked.fetch_add(count * sub_bag.stride(), Release);
        sub_bag.parked.set(sub_bag.parked.get() - count);
        sub_bag.free.add(count);
        add(&arena.free, count as isize);
        // Whole pages are reused first, and single slots after them.
        if sub_bag.is_empty() {
            shelf.use_first(sub_bag);
        } else {
            shelf.use_last(sub_bag);
        }
        // Being idle is what lets an empty sub-bag return to the pool.
        arena.set_idle(sub_bag, sub_bag.idle().max(1));
        arena.review(sub_bag);
    }
}

impl SweepTarget for ParkedMemory {
    fn begin(&self) {
        self.condemned.reset(self.live() + self.waiting());
        for sub_bag in self.heap.small.directory.every() {
            // Only a sweep unparks a slot, so no lock is needed to copy the bits.
            for (word, parked) in sub_bag.bitmap(Bitmap::Parked).iter().enumerate() {
                let bits = parked.load(Acquire);
                sub_bag.bitmap(Bitmap::Condemned)[word].store(bits, Relaxed);
                sub_bag.bitmap(Bitmap::Judged)[word].store(bits, Relaxed);
                let address = |bit| sub_bag.range().start + (word * 64 + bit) * sub_bag.stride();
                runs(bits).for_each(|run| self.condemned.add(address(run.start)..address(run.end)));
            }
        }
        for large in self.heap.large.index.every().filter(|large| large.is(Stage::Parked)) {
            large.scratch.store(true, Relaxed);
            self.condemned.add(large.range());
        }
    }

    fn mark(&self, words: &[usize]) {
        // A block ends before its slot or mapping does, so a pointer just past it is found too.
        self.condemned.sift(words, |address| match self.heap.small.find(address) {
            Some(slot) => {
                let bit = 1 << (slot.index() % 64);
                let bits = slot.array().bitmap(Bitmap::Condemned).get(slot.index() / 64);
                bits.filter(|bits| bits.load(Relaxed) & bit != 0).map(|bits| bits.fetch_and(!bit, Relaxed));
            }
            None => {
                self.heap.large.index.find(address).into_iter().for_each(|large| large.scratch.store(false, Relaxed))
            }
        });
    }

    fn is_vacant(&self, bytes: Range<usize>) -> bool {
        // Pairs with the fence in `Run::take`.
        core::sync::atomic::fence(Acquire);
        self.heap.small.find(bytes.start).is_some_and(|first| {
            let sub_bag = first.array();
            sub_bag.are_home(
                first.index()..sub_bag.slot_at(bytes.end - 1).map_or(sub_bag.count(), |last| last.index() + 1),
            )
        })
    }

    fn end(&self, complete: bool, call: Call) {
        if complete {
            let thorough = self.thorough.swap(false, Relaxed);
            self.heap.small.directory.every().for_each(|sub_bag| self.settle(sub_bag, thorough, call));
            let condemned = self.heap.large.index.every().filter(|large| large.scratch.swap(false, Relaxed));
            for large in condemned {
                large.set_stage(Stage::Freed);
                self.heap.common.unparked.fetch_add(large.range().len(), Release);
                self.heap.large.supply.reuse(large);
            }
        }
    }

    fn waiting(&self) -> usize {
        waiting(self.heap)
    }

    fn live(&self) -> usize {
        self.heap.small.total(|arena| &arena.out) + self.heap.large.tally().bytes
    }

    fn freed(&self) -> usize {
        ever_parked(self.heap)
    }

    fn threads(&self) -> usize {
        self.heap.small.threads()
    }

    fn warn(&self, line: fmt::Arguments) {
        report::note(self.heap.common.options, line);
    }
}
