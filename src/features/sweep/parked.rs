//! The heap's side of a sweep: freed memory waits until no pointer to it has been found.
//!
//! A sweep condemns all that is waiting when it begins. Marking pardons what is pointed to, and
//! whatever is still condemned at the end becomes free.

use core::fmt;
use core::ops::Range;

use super::sub_bag::{Plane, SubBag, assign, ones, runs};
use super::{Cache, Heap, Request};
use crate::features::sweep::{Sieve, SweepTarget};
use crate::report::{self, Call};
use crate::sys::atomic::{Acquire, AtomicBool, AtomicUsize, Relaxed};

/// Counts of what waits.
#[derive(Default)]
pub struct Waiting {
    /// The bytes that have ever begun to wait.
    entered: AtomicUsize,
    /// The bytes that wait now.
    bytes: AtomicUsize,
    /// The addresses that were condemned when the sweep began.
    condemned: Sieve,
    /// Whether the next sweep checks the slots that it frees too, which otherwise waits until their reuse.
    thorough: AtomicBool,
}

impl Waiting {
    /// Counts bytes that begin to wait. Call it first, so that the count is never below zero.
    pub fn enter(&self, bytes: usize) {
        self.entered.fetch_add(bytes, Relaxed);
        self.bytes.fetch_add(bytes, Relaxed);
    }

    /// Counts bytes that have done waiting.
    pub fn leave(&self, bytes: usize) {
        self.bytes.fetch_sub(bytes, Relaxed);
    }
}

impl Heap {
    /// Readies the heap for a sweep that the program has asked for.
    pub fn expect_sweep(&self, own: Option<&mut Cache>, call: Call) {
        own.into_iter().for_each(|own| own.empty_outbox(None, call));
        self.waiting.thorough.store(true, Relaxed);
    }

    /// Whether a sweep may free what a failed request needs.
    pub fn sweep_may_help(&self, request: &Request) -> bool {
        self.waiting() != 0 && !self.is_hopeless(request.size)
    }

    /// Frees a sub-bag's slots that are still condemned, and checks those that it has pardoned, or if
    /// `thorough`, all.
    fn settle(&self, sub_bag: &'static SubBag, thorough: bool, call: Call) {
        let is_waiting = sub_bag.plane(Plane::Waiting).iter().any(|bits| bits.load(Relaxed) != 0);
        let Some((shelf, holdings)) = is_waiting.then(|| self.lock_home(sub_bag)).flatten() else { return };
        // The others are checked before they are reused or released, but these may stay for good.
        let bits = |plane, word: usize| sub_bag.plane(plane)[word].load(Relaxed);
        for word in 0..sub_bag.plane(Plane::Waiting).len() {
            let held = bits(Plane::Judged, word) & !bits(Plane::Condemned, word);
            let checked = bits(Plane::Waiting, word) & if thorough { u64::MAX } else { held };
            for slot in ones(checked).filter_map(|bit| sub_bag.cell(word * 64 + bit)) {
                self.check_free_slot(slot, call);
            }
        }
        let mut count = 0;
        for (word, condemned) in sub_bag.plane(Plane::Condemned).iter().enumerate() {
            let bits = condemned.swap(0, Relaxed);
            assign(&sub_bag.plane(Plane::Waiting)[word], bits, false);
            assign(&sub_bag.plane(Plane::Free)[word], bits, true);
            count += bits.count_ones() as usize;
        }
        if count == 0 {
            return;
        }
        self.waiting.leave(count * sub_bag.stride());
        sub_bag.free.set(sub_bag.free.get() + count);
        // Whole pages are reused first, oldest sub-bag foremost, and single slots after them.
        shelf.sub_bags.remove(sub_bag);
        if sub_bag.is_empty() {
            shelf.sub_bags.push_front(sub_bag)
        } else {
            shelf.sub_bags.push_back(sub_bag)
        }
        // Being idle is what lets an empty sub-bag return to the pool.
        self.arenas[shelf.arena].set_idle(&holdings, sub_bag, sub_bag.idle.get().max(1));
    }
}

impl SweepTarget for Heap {
    fn begin(&self) {
        let sieve = &self.waiting.condemned;
        sieve.reset(self.live() + self.waiting());
        for sub_bag in self.every_sub_bag() {
            // Only a sweep clears a waiting bit, so no lock is needed to copy them.
            let planes = sub_bag.plane(Plane::Waiting).iter().zip(sub_bag.plane(Plane::Condemned));
            for (word, (waiting, condemned)) in planes.enumerate() {
                let bits = waiting.load(Acquire);
                condemned.store(bits, Relaxed);
                sub_bag.plane(Plane::Judged)[word].store(bits, Relaxed);
                if let Some(pages) = sub_bag.pages() {
                    let address = |bit| pages.start() + (word * 64 + bit) * sub_bag.stride();
                    runs(bits).for_each(|run| sieve.add(address(run.start)..address(run.end)));
                }
            }
        }
        self.large.condemn().for_each(|range| sieve.add(range));
    }

    fn mark(&self, words: &[usize]) {
        // A block ends before its slot or mapping does, so a pointer just past it is found too.
        self.waiting.condemned.sift(words, |address| {
            let Some(sub_bag) = self.sub_bags.get(address) else { return self.large.pardon(address) };
            if let Some(index) = sub_bag.index_within(address)
                && let Some(bits) = sub_bag.plane(Plane::Condemned).get(index / 64)
                && bits.load(Relaxed) >> (index % 64) & 1 != 0
            {
                bits.fetch_and(!(1 << (index % 64)), Relaxed);
            }
        });
    }

    fn is_vacant(&self, bytes: Range<usize>) -> bool {
        // Pairs with the fence in `Arena::lend`.
        core::sync::atomic::fence(Acquire);
        self.sub_bags.get(bytes.start).is_some_and(|sub_bag| {
            let last = sub_bag.index_within(bytes.end - 1).map_or(sub_bag.count(), |last| last + 1);
            sub_bag.index_within(bytes.start).is_some_and(|first| sub_bag.is_vacant(first..last))
        })
    }

    fn end(&self, complete: bool, call: Call) {
        if complete {
            let thorough = self.waiting.thorough.swap(false, Relaxed);
            self.every_sub_bag().for_each(|sub_bag| self.settle(sub_bag, thorough, call));
            self.large.settle(self);
        }
    }

    fn waiting(&self) -> usize {
        self.waiting.bytes.load(Relaxed)
    }

    fn live(&self) -> usize {
        self.arenas.iter().map(|arena| arena.out.load(Relaxed)).sum::<usize>() + self.large.live_bytes()
    }

    fn freed(&self) -> usize {
        self.waiting.entered.load(Relaxed)
    }

    fn warn(&self, line: fmt::Arguments) {
        report::note(&self.options, line);
    }
}
