//! Keeping a window supplied: refills, spills, new seeds, and mending what an allocation stalls on.

use super::class::Class;
use super::hot::{self, Stall};
use super::record::Record;
use super::sub_bag::{Candidate, Plane, Shelf, Slot};
use super::window::Window;
use super::{Heap, Request};
use crate::defence::random::Random;
use crate::report::Call;
use crate::sys::{Baseline, prefetch};

/// Where a window's slots come from.
pub trait Supply {
    /// Hands `take` `wanted` free slots; fewer only if memory has run out.
    fn take(&mut self, heap: &Heap, wanted: usize, call: Call, take: impl FnMut(Candidate));

    /// Whether few of the slots will ever be used, so that no page should be touched ahead of need.
    fn is_quiet(&self) -> bool {
        false
    }

    /// Whether `slot` belongs to another arena than this supply's own slots do.
    fn is_foreign(&self, _slot: Slot) -> bool {
        false
    }

    /// Fills `batch` from its end downwards, and answers with the number of slots.
    fn fill(&mut self, heap: &Heap, batch: &mut [Candidate], call: Call) -> usize {
        let mut places = batch.iter_mut().rev();
        let wanted = places.len();
        self.take(heap, wanted, call, |slot| places.next().into_iter().for_each(|place| *place = slot));
        let unfilled = places.len();
        // A batch is fetched quicker together than one by one, now that its pages are in memory.
        batch[unfilled..].iter().for_each(|slot| prefetch(slot.span().start()));
        wanted - unfilled
    }

    /// One slot.
    fn one(&mut self, heap: &Heap, call: Call) -> Option<Slot> {
        let mut taken = None;
        self.take(heap, 1, call, |slot| taken = Some(slot.cell()));
        taken
    }
}

/// An arena's open shelf.
pub struct Open {
    /// The shelf.
    pub shelf: &'static Shelf,
    /// See [`Supply::is_quiet`].
    pub quiet: bool,
}

impl Supply for Open {
    fn is_quiet(&self) -> bool {
        self.quiet
    }

    fn is_foreign(&self, slot: Slot) -> bool {
        !slot.grid().shelf.is(Some(self.shelf))
    }

    #[inline]
    fn take(&mut self, heap: &Heap, wanted: usize, call: Call, take: impl FnMut(Candidate)) {
        heap.take_each(self.shelf, wanted, !self.quiet, call, take);
    }
}

/// Slots go home this many at a time.
const TRADED: usize = 32;

/// A sub-bag is being emptied if it has had [`CROWD`] of the latest so many frees.
const LATEST: usize = 16;
const CROWD: usize = 4;
/// Larger slots are few to a page, and the CPU fetches the lines of each by itself.
const FETCHED_SLOT: usize = 256;

/// Prefetches the sub-bags that are being emptied.
///
/// Blocks that were allocated together are mostly freed together, by a collector or a destructor that reads each first.
/// Their order within a sub-bag is random, so the CPU cannot see that all of it is about to be read.
fn fetch_ahead_of_frees(latest: &[Candidate]) {
    let is_from = |sub_bag, slot: &&Candidate| core::ptr::eq(slot.cell().grid(), sub_bag);
    for (index, slot) in latest.iter().enumerate().take(CROWD) {
        let sub_bag = slot.cell().grid();
        if slot.span().len() <= FETCHED_SLOT
            && !latest[..index].iter().any(|slot| is_from(sub_bag, &slot))
            && latest.iter().filter(|slot| is_from(sub_bag, slot)).count() >= CROWD
            && sub_bag.free.get() == 0
        {
            sub_bag.prefetch();
        }
    }
}

impl Heap {
    /// Allocates from `window`, doing whatever it needs first.
    pub(super) fn allocate_from(
        &self,
        window: &mut Window,
        supply: &mut impl Supply,
        random: &mut Random,
        class: Class,
        request: Request,
        call: Call,
    ) -> Option<usize> {
        loop {
            match hot::allocate(
                Baseline,
                self.key,
                self.checks(None, class),
                supply.is_quiet(),
                window,
                random,
                request,
            ) {
                Ok(address) => return Some(address),
                Err(Stall::Window) if window.wants_seed() => {
                    *random = self.generator();
                    window.reseeded();
                    self.send_home(window, supply, call);
                }
                // The window is never narrowed to make do: entropy holds however full the heap is.
                Err(Stall::Window) => window.refill(|batch| supply.fill(self, batch, call)).then_some(())?,
                Err(Stall::Suspect(slot)) => {
                    let live = slot.record().is_live().then_some(slot);
                    if let Some(lost) = live.or_else(|| window.outdated(slot, class.slot_size())) {
                        self.freed_twice(lost, call);
                        window.replace(lost, supply.one(self, call)?);
                    } else {
                        self.check_free_slot(slot, call);
                    }
                }
            }
        }
    }

    /// Trades the window's slots from other arenas for as many of its own as there is memory for.
    ///
    /// In a steady state nothing spills, so a slot from the lobby or from another thread would stay for good,
    /// and its record would share a cache line with that thread's.
    #[cold]
    fn send_home(&self, window: &mut Window, supply: &mut impl Supply, call: Call) {
        let count = window.sink(|slot| supply.is_foreign(slot));
        window.trade(count, |foreign| {
            for places in foreign.chunks_mut(TRADED) {
                let traded = &mut [places[0]; TRADED][..places.len()];
                let first = places.len() - supply.fill(self, traded, call);
                places[first..].swap_with_slice(&mut traded[first..]);
                // They leave the patrol's round.
                for slot in
                    traded[first..].iter().map(|slot| slot.cell()).filter(|slot| slot.record() != Record::UNUSED)
                {
                    self.check_free_slot(slot, call);
                }
                self.return_slots(&traded[first..], call);
            }
        });
    }

    /// Takes a retired slot into `window`, making room for it first.
    pub(super) fn keep_in(&self, window: &mut Window, slot: Slot, call: Call) {
        let checks = self.checks(None, slot.grid().class());
        if window.is_full() {
            fetch_ahead_of_frees(window.latest(LATEST));
            window.spill(|batch| self.return_slots(batch, call));
        }
        window.vacancy(slot.locate()).into_iter().for_each(|vacancy| vacancy.fill(checks));
    }

    /// Returns retired slots that have been in no window to their sub-bags.
    pub(super) fn send(&self, slots: &[Candidate], call: Call) {
        if !self.has_sweep {
            self.return_slots(slots, call);
        } else if !slots.is_empty() {
            self.waiting.enter(slots.iter().map(|slot| slot.span().len()).sum());
            self.put_in(Plane::Waiting, slots, call);
        }
    }
}
