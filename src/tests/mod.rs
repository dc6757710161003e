//! Tests on private heaps. `testing::leeway` gives the false-alarm rate of the tests of odds.

mod frees;
mod layout;
mod model;
mod odds;
mod patrol;
mod reserve;
mod reuse;
mod seeds;
mod upkeep;

use std::vec::Vec;

use crate::heap::Heap;
use crate::heap::request::{Claim, Request};
use crate::heap::small::class::{Class, Plan};
use crate::heap::small::sub_bag::{Free, Slot};
use crate::options::Options;
use crate::report::Kind;
use crate::shadow::{Thread, private_allocator, take_reports};

/// A thread with a cache, on a new heap. Heaps with the same history stand for copies of one heap.
fn seated(options: Options) -> Thread {
    Thread::seated(private_allocator(&options, 1))
}

/// A thread without a cache, on a new heap.
fn quiet(options: Options) -> Thread {
    Thread::quiet(private_allocator(&options, 1))
}

fn reported() -> Vec<(Kind, usize)> {
    take_reports().iter().map(|fault| (fault.kind, fault.address)).collect()
}

fn kinds_reported() -> Vec<Kind> {
    take_reports().iter().map(|fault| fault.kind).collect()
}

fn is_at_home(slot: Slot) -> bool {
    slot.array().holds_all(slot.index()..slot.index() + 1)
}

impl Thread {
    fn heap(&self) -> &'static Heap {
        self.allocator.heap
    }

    fn class(&self, size: usize) -> Class {
        self.heap().common.classes.of(size).unwrap()
    }

    fn plan(&self, size: usize) -> Plan {
        *self.heap().common.classes.plan(self.class(size))
    }

    fn slot(&self, address: usize) -> Slot {
        self.heap().small.find(address).unwrap()
    }

    fn block(&mut self, size: usize) -> usize {
        self.allocate(Request::new(size)).unwrap()
    }

    fn blocks(&mut self, size: usize, count: usize) -> Vec<usize> {
        (0..count).map(|_| self.block(size)).collect()
    }

    fn free_all(&mut self, blocks: impl IntoIterator<Item = usize>) {
        blocks.into_iter().for_each(|address| self.free(address, Claim::default()));
    }

    /// Allocates and frees a block, and answers with its address.
    fn cycle(&mut self, size: usize) -> usize {
        let address = self.block(size);
        self.free(address, Claim::default());
        address
    }

    fn churn(&mut self, size: usize, count: usize) {
        (0..count).for_each(|_| _ = self.cycle(size));
    }

    /// The free slots that the thread keeps to itself.
    fn held(&mut self) -> Vec<Slot> {
        self.with_own(|own| {
            let own = own.unwrap();
            own.cache.slots().chain(own.contexts.slots()).map(Free::slot).collect()
        })
    }

    /// The slots in its arena's reserve for blocks of `size` bytes: the window's by place, and then the quarantine's.
    fn in_reserve(&mut self, size: usize) -> Vec<Slot> {
        let arena = self.with_own(|own| own.map_or(0, |own| own.cache.arena));
        let holdings = self.heap().small.arenas[arena].holdings.lock();
        holdings.outlets[self.class(size).index()]
            .iter()
            .flat_map(|outlet| outlet.reserve.slots())
            .map(Free::slot)
            .collect()
    }
}
