//! The steps of a correct program.

use std::collections::BTreeMap;
use std::vec::Vec;

use super::calls::Wish;
use super::memory::slot_around;
use super::script::Script;
use super::{CALL, Live, Model, NO_FAILURES, THREADS, Thread, audit};
use crate::features::ids::untag;
use crate::features::stats;
use crate::features::sweep::SweepTarget;
use crate::heap::request::Claim;
use crate::options::Key;
use crate::report::Kind;
use crate::sys::hooks;

/// A burst allocates no more than this many bytes: enough to pass the cap on idle memory in a few.
const BURST_BYTES: usize = 2 << 20;
const MOST_LIVE: usize = 2048;

impl Live {
    /// What C's `realloc` and `free` say of the block, or else what Rust's do.
    pub(super) fn claim(self, sized: bool) -> Claim {
        if sized || self.align > 16 {
            Claim { size: Some(self.size), align: Some(self.align) }
        } else {
            Claim::default()
        }
    }
}

impl Model {
    pub(super) fn step(&mut self, script: &mut Script) {
        let (allocator, step) = (self.allocator, script.below(36));
        if step >= 8 {
            self.just_freed = None;
        }
        match step {
            0..8 => {
                let (size, align, zeroed) = (script.size(), script.alignment(), script.flag());
                self.allocate(Wish { align, zeroed, ..Wish::new(size) });
            }
            8..13 => self.free_some(1, script),
            13..17 => self.reallocate(script),
            17..19 => self.burst(script),
            19 => self.free_some(script.below(256), script),
            20 => self.churn(script.size(), script.below(256)),
            21..23 => self.current = script.below(THREADS),
            23 => self.start_or_end_thread(),
            24..26 => self.tag(script),
            26..28 => self.advance_sweep(script.below(8) != 7),
            28 => self.verify(),
            29 if script.flag() => {
                self.thread().with_this_thread(|own| allocator.reclaim_addresses(own, 0, CALL));
            }
            29 => self.trim(),
            30 => self.fork(),
            31 => self.set_failures(script),
            _ => self.thread().context = script.context(allocator.options().is_on(Key::Contexts)),
        }
        self.review_reports();
    }

    /// The index of a live block, counted from the newest.
    fn choose(&self, script: &mut Script) -> Option<usize> {
        let newest = self.live.len().checked_sub(1)?;
        Some(newest - script.below(self.live.len().min(256)))
    }

    fn burst(&mut self, script: &mut Script) {
        let (size, count) = (script.size(), script.below(256));
        for _ in 0..count.min(BURST_BYTES / size.max(1)).min(MOST_LIVE.saturating_sub(self.live.len())) {
            self.allocate(Wish::new(size));
        }
    }

    /// Allocates and frees in turn, which takes slots through the bins, the quarantine and the window.
    pub(super) fn churn(&mut self, size: usize, count: usize) {
        for _ in 0..count.min(BURST_BYTES / size.max(1)) {
            if self.allocate(Wish::new(size)).is_some() {
                let block = self.withdraw(self.live.len() - 1);
                self.free(block, Claim::default(), None);
            }
        }
    }

    fn free_some(&mut self, count: usize, script: &mut Script) {
        let Some(first) = self.choose(script) else { return };
        let (stride, sized, kept) = (1 + script.below(3), script.flag(), script.below(6));
        for index in (0..=first).rev().step_by(stride).take(count) {
            let block = self.withdraw(index);
            self.free(block, block.claim(sized), [0, block.size / 2, block.size].get(kept).copied());
        }
    }

    fn reallocate(&mut self, script: &mut Script) {
        let Some(index) = self.choose(script) else { return };
        let block = self.withdraw(index);
        let size = script.new_size(block.size);
        let resized = self.call_resize(block.address | block.tag, block.claim(script.flag()), size);
        self.finish_resize(block, size, resized);
    }

    fn start_or_end_thread(&mut self) {
        let thread = self.thread();
        match thread.owner {
            Some(_) => thread.exit(),
            None => thread.owner = thread.allocator.admit_thread(),
        }
    }

    /// Trims, which takes back every free slot, whichever thread has it.
    fn trim(&mut self) {
        self.thread().trim();
        let slots = self.live.iter().filter_map(|block| self.heap.small.find(block.address));
        let live: usize = slots.map(|slot| slot.array().stride()).sum();
        // Visiting another thread's cache takes a system call.
        assert!(self.failing || self.heap.small.total(|arena| &arena.out) == live, "a free slot has not come home");
    }

    fn tag(&mut self, script: &mut Script) {
        let Some(index) = self.choose(script) else { return };
        let block = &mut self.live[index];
        let inside = block.address + script.below(block.size + 1);
        let tagged = self.allocator.hooks.ids.tag(self.heap, inside);
        assert_eq!(untag(tagged), inside);
        assert!(tagged != inside || self.failing, "{block:x?} got no ID");
        assert!(block.tag == 0 || block.tag == tagged - inside, "{block:x?} got another ID: {tagged:x}");
        block.tag = tagged - inside;
        assert!(self.allocator.hooks.ids.admit(self.heap, tagged, Kind::StalePointer, || CALL));
    }

    /// Begins a sweep, or marks the pointers that the program has kept and ends it.
    fn advance_sweep(&mut self, complete: bool) {
        let allocator = self.allocator;
        let Some(parked) = &allocator.parked else { return };
        self.sweeping = !self.sweeping;
        if self.sweeping {
            self.thread().with_this_thread(|own| allocator.flush_all(own, CALL));
            parked.begin();
            return self.waiting.0.values_mut().for_each(|(_, block)| block.condemned = true);
        }
        if complete {
            parked.mark(&self.waiting.0.values().filter_map(|(_, block)| block.pointer).collect::<Vec<_>>());
            self.waiting.0.retain(|_, (_, block)| !block.condemned || block.pointer.is_some());
        }
        parked.end(complete, CALL);
    }

    fn verify(&mut self) {
        let faults = self.thread().verify();
        assert_eq!(faults, self.review_reports());
        self.check_stats();
        audit::check_counters(self.heap);
        if !self.failing {
            audit::check_custody(self.allocator);
            audit::check_budget(self.allocator);
            assert_eq!(self.damaged, None, "`verify` has missed a write after free");
        }
    }

    /// Holds the counts of blocks and bytes against the model: in all, of large blocks, and in each class.
    fn check_stats(&self) {
        let (mut all, mut by_slot_size) = ((0, 0), BTreeMap::new());
        for block in &self.live {
            let slot_size = slot_around(self.heap, block.address).map(|slot| slot.len());
            for (blocks, bytes) in [&mut all, by_slot_size.entry(slot_size).or_default()] {
                (*blocks, *bytes) = (*blocks + 1, *bytes + block.size);
            }
        }
        let stats = stats::gather(self.heap);
        assert_eq!((stats.live_blocks, stats.live_bytes), all);
        let rows = stats::rows(self.heap).map(|row| (Some(row.slot_size), (row.live_blocks, row.live_bytes)));
        let counted = rows.chain([(None, (stats.large_blocks, stats.large_bytes))]);
        assert_eq!(BTreeMap::from_iter(counted.filter(|(_, counts)| *counts != (0, 0))), by_slot_size);
    }

    /// Goes through a fork, as the child if no other thread has a cache that a child would abandon.
    fn fork(&mut self) {
        let in_child = (0..THREADS).all(|index| index == self.current || self.threads[index].owner.is_none());
        self.thread().fork(in_child);
    }

    fn set_failures(&mut self, script: &mut Script) {
        let failures = script.failures();
        if self.may_inject {
            self.failing = failures.is_some();
            hooks::configure(failures.as_deref().unwrap_or(NO_FAILURES));
        }
    }

    /// Frees everything, and checks that the heap is then empty and sound.
    pub(super) fn finish(mut self) {
        self.set_failures(&mut Script::new(&[]));
        while let Some(newest) = self.live.len().checked_sub(1) {
            let block = self.withdraw(newest);
            self.free(block, block.claim(true), None);
        }
        self.threads.iter_mut().for_each(Thread::exit);
        self.review_reports();
        self.verify();
        assert_eq!(self.heap.small.threads(), 0, "an arena counts a thread that has ended");

        self.waiting.0.clear();
        for _ in 0..2 + usize::from(self.sweeping) {
            self.advance_sweep(true);
        }
        let waiting = self.allocator.parked.as_ref().map_or(0, SweepTarget::waiting);
        assert_eq!(waiting, 0, "bytes wait for a sweep though nothing points to them");
        let limit = self.allocator.options().get(Key::Limit);
        assert!(self.allocator.hooks.limit.charge(|| limit), "freed bytes count against the limit");
        self.review_reports();
        self.dismantle();
    }
}
