//! Tests on private heaps. `testing::leeway` gives the false-alarm rate of the tests of odds.

mod budget;
mod frees;
mod homecoming;
mod large_slots;
mod layout;
mod model;
mod odds;
mod parts;
mod patrol;
mod reuse;
mod seeds;
mod upkeep;
mod window;

use std::vec::Vec;

use crate::heap::Heap;
use crate::heap::request::{Claim, Request};
use crate::heap::small::arena::ClassState;
use crate::heap::small::class::{Class, Plan};
use crate::heap::small::sub_bag::{FreeSlot, Slot};
use crate::heap::small::{damage, refill};
use crate::options::Options;
use crate::report::Kind;
use crate::shadow::{CALL, Thread, private_allocator, take_reports};

/// A thread with a cache, on a new heap. Heaps with the same history stand for copies of one heap.
fn with_cache(options: Options) -> Thread {
    Thread::with_cache(private_allocator(&options, 1))
}

/// A thread without a cache, on a new heap.
fn without_cache(options: Options) -> Thread {
    Thread::without_cache(private_allocator(&options, 1))
}

/// A thread whose bins get no windows, and so get picks from its arena's, on a new heap.
fn in_crowd(options: Options) -> Thread {
    Thread { in_crowd: true, ..with_cache(options) }
}

/// The three ways in which a thread gets its slots.
const EVERY_WAY: [fn(Options) -> Thread; 3] = [with_cache, in_crowd, without_cache];

fn reported() -> Vec<(Kind, usize)> {
    take_reports().iter().map(|fault| (fault.kind, fault.address)).collect()
}

fn kinds_reported() -> Vec<Kind> {
    take_reports().iter().map(|fault| fault.kind).collect()
}

fn is_at_home(slot: Slot) -> bool {
    slot.array().are_home(slot.index()..slot.index() + 1)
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
        let request = Request::new(size);
        if self.in_crowd {
            return self.try_allocate(request).or_else(|| self.refill_without_window(request)).unwrap();
        }
        self.allocate(request).unwrap()
    }

    /// Does what the cache does when its budget refuses a window. Frees alone then open the bin.
    fn refill_without_window(&mut self, request: Request) -> Option<usize> {
        let (small, class) = (&self.heap().small, self.class(request.size));
        self.with_this_thread(|own| {
            let cache = &mut own?.cache;
            let arena = cache.arena;
            cache.renew_rng(small.common.classes.plan(class).batch.max(1).into());
            let Some((_, bin)) = cache.bins.for_request(request).filter(|(_, bin)| bin.depth() != 0) else {
                let slot = damage::first_sound(small.common, || refill::take_one(small, arena, class, CALL), CALL)?;
                return cache.allocate_in_slot(class, slot, request);
            };
            assert_eq!(bin.window.width(), 0);
            refill::flush(small, arena, class, bin.take_freed(), true, CALL);
            refill::refill(small, arena, class, bin, CALL);
            cache.allocate(class, request, CALL)
        })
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
        let mut slots = Vec::new();
        self.with_this_thread(|own| {
            let own = own.unwrap();
            own.cache.for_each_slot(|slot| slots.push(slot.slot()));
            own.contexts.for_each_slot(|slot| slots.push(slot.slot()));
        });
        slots
    }

    /// Lends `look` what its arena has for blocks of `size` bytes.
    fn in_arena<R: Default>(&mut self, size: usize, look: impl FnOnce(&ClassState) -> R) -> R {
        let (small, class) = (&self.heap().small, self.class(size));
        let arena = self.with_this_thread(|own| own.map_or_else(|| small.least_busy(0), |own| own.cache.arena));
        small.arenas[small.arena_for(arena, class)].state.lock().classes[class.index()]
            .as_deref()
            .map(look)
            .unwrap_or_default()
    }

    /// The slots of its own window for blocks of `size` bytes, by place.
    fn own_window(&mut self, size: usize) -> Option<Vec<Slot>> {
        self.with_this_thread(|own| {
            let window = &own?.cache.bins.for_request(Request::new(size))?.1.window;
            (window.width() != 0).then(|| window.slots().map(FreeSlot::slot).collect())
        })
    }

    /// Those of the window that its picks come from: its own, or else its arena's.
    fn window(&mut self, size: usize) -> Vec<Slot> {
        self.own_window(size)
            .unwrap_or_else(|| self.in_arena(size, |class| class.window.slots().map(FreeSlot::slot).collect()))
    }

    /// Those of its arena's quarantine, oldest first.
    fn quarantine(&mut self, size: usize) -> Vec<Slot> {
        self.in_arena(size, |class| class.quarantine.slots().map(FreeSlot::slot).collect())
    }
}
