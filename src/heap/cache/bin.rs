//! The hot path: one thread's slots of one class, in two trays.
//!
//! `malloc` takes the next slot from the ready tray, whose slots have been picked in advance. `free` puts one
//! in the freed tray. Each either does its whole job or changes nothing, and neither takes a lock. When a tray
//! runs out, the slow path trades both with an arena.

use crate::defence::random::Dice;
use crate::heap::request::Request;
use crate::heap::small::checks;
use crate::heap::small::class::Checks;
use crate::heap::small::sub_bag::{Batch, Claimed, Free};
use crate::heap::small::tally::Tally;
use crate::sys::{Isa, MacKey, meta};

/// Places that are used in order, up to the last.
#[derive(Default)]
struct Tray {
    places: &'static mut Batch,
    next: usize,
}

/// It fills one cache line.
#[repr(align(64))]
pub struct Bin {
    ready: Tray,
    freed: Tray,
    tally: Tally,
    /// How many places of each tray are used: the last so many.
    depth: usize,
}

impl Bin {
    /// A bin with no trays yet, in which every attempt fails.
    pub fn new(tally: Tally) -> Self {
        Self { ready: Tray::default(), freed: Tray::default(), tally, depth: 0 }
    }

    /// Allocates a block, unless the tray is empty or its next slot has been written to since it was freed.
    #[inline(always)]
    pub fn allocate(
        &mut self,
        isa: impl Isa,
        key: &MacKey,
        checks: Checks,
        dice: &mut Dice,
        request: Request,
    ) -> Option<usize> {
        let Tray { places, next } = &mut self.ready;
        let place = places.get_mut(*next)?;
        checks::clear_for_use(isa, key, checks.form, place.as_ref()?).then_some(())?;
        let slot = place.take()?;
        *next += 1;
        self.tally.count(1, request.size as isize);
        Some(checks::hand_out(isa, key, checks.form, slot, dice.roll(), request))
    }

    /// Frees a block that has been found sound, unless the tray is full.
    #[inline(always)]
    pub fn free(&mut self, isa: impl Isa, key: &MacKey, checks: Checks, live: Claimed) -> Option<()> {
        let Tray { places, next } = &mut self.freed;
        let (place, size) = (places.get_mut(*next)?, live.place().size as isize);
        // Counting first leaves the wipe more registers. Only a race with another free has to undo it.
        *next += 1;
        self.tally.count(-1, -size);
        checks::retire(isa, key, checks, live, place).or_else(|| {
            *next -= 1;
            self.tally.count(1, size);
            None
        })
    }

    /// The next slot that is ready, unchecked.
    pub fn take(&mut self) -> Option<Free> {
        let slot = self.ready.places.get_mut(self.ready.next)?.take()?;
        self.ready.next += 1;
        Some(slot)
    }

    /// Puts a retired slot in the freed tray, unless that is full.
    pub fn put(&mut self, slot: Free) -> Result<(), Free> {
        let Some(place) = self.freed.places.get_mut(self.freed.next) else { return Err(slot) };
        *place = Some(slot);
        self.freed.next += 1;
        Ok(())
    }

    /// How many slots each tray holds at most.
    pub fn depth(&self) -> usize {
        self.depth
    }

    /// Makes trays of `len` places, unless the bin has some. Answers whether it now has.
    pub fn furnish(&mut self, len: usize) -> bool {
        if self.ready.places.is_empty()
            && let Some(both) = meta::zeroed_slice(2 * len)
        {
            let (ready, freed) = both.split_at_mut(len);
            (self.ready, self.freed) = (Tray { places: ready, next: len }, Tray { places: freed, next: len });
        }
        !self.ready.places.is_empty()
    }

    /// Has `trade` empty the batch of freed slots and, if `refill`, fill that of ready ones, which has run out.
    /// From then on the trays hold `depth` slots, as far as they have places.
    #[inline(always)]
    pub fn exchange(&mut self, depth: usize, refill: bool, trade: impl FnOnce(&mut Batch, &mut Batch)) {
        let len = self.freed.places.len();
        let freed = &mut self.freed.places[len - self.depth..self.freed.next];
        self.depth = depth.min(len);
        self.freed.next = len - self.depth;
        if refill {
            self.ready.next = len - self.depth;
        }
        trade(freed, if refill { &mut self.ready.places[self.ready.next..] } else { &mut [] });
    }

    /// The ready tray's places, for their slots to be taken away.
    pub fn ready(&mut self) -> &mut Batch {
        self.ready.places
    }

    /// Every slot that is held here.
    pub fn slots(&self) -> impl Iterator<Item = &Free> {
        self.ready.places.iter().chain(&*self.freed.places).flatten()
    }
}
