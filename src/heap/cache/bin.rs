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
use crate::sys::{Isa, MacKey, Tray, meta};

/// It fills one cache line.
#[repr(align(64))]
pub struct Bin {
    ready: Tray<Option<Free>>,
    freed: Tray<Option<Free>>,
    tally: Tally,
    /// How many places of each tray are used: the last so many.
    depth: usize,
}

impl Bin {
    /// A bin with no trays yet, in which every attempt fails.
    pub fn new(tally: Tally) -> Self {
        Self { ready: Tray::new(&mut []), freed: Tray::new(&mut []), tally, depth: 0 }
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
        let next = self.ready.next()?;
        checks::clear_for_use(isa, key, checks.form, next.peek().as_ref()?).then_some(())?;
        let slot = next.advance().take()?;
        self.tally.count(1, request.size as isize);
        Some(checks::hand_out(isa, key, checks.form, slot, dice.roll(), request))
    }

    /// Frees a block that has been found sound, unless the tray is full.
    #[inline(always)]
    pub fn free(&mut self, isa: impl Isa, key: &MacKey, checks: Checks, live: Claimed) -> Option<()> {
        let (place, size) = (self.freed.next()?.advance(), live.place().size as isize);
        // Counting first leaves the wipe more registers. Only a race with another free has to undo it.
        self.tally.count(-1, -size);
        checks::retire(isa, key, checks, live, place).or_else(|| {
            self.freed.rewind(self.freed.left() + 1);
            self.tally.count(1, size);
            None
        })
    }

    /// The next slot that is ready, unchecked.
    pub fn take(&mut self) -> Option<Free> {
        self.ready.next().filter(|next| next.peek().is_some())?.advance().take()
    }

    /// Puts a retired slot in the freed tray, unless that is full.
    pub fn put(&mut self, slot: Free) -> Result<(), Free> {
        let Some(next) = self.freed.next() else { return Err(slot) };
        *next.advance() = Some(slot);
        Ok(())
    }

    /// How many slots each tray holds at most.
    pub fn depth(&self) -> usize {
        self.depth
    }

    /// Makes trays of `len` places, unless the bin has some. Answers whether it now has.
    pub fn furnish(&mut self, len: usize) -> bool {
        if self.ready.is_empty()
            && let Some(both) = meta::zeroed_slice(2 * len)
        {
            let (ready, freed) = both.split_at_mut(len);
            (self.ready, self.freed) = (Tray::new(ready), Tray::new(freed));
        }
        !self.ready.is_empty()
    }

    /// Has `trade` empty the batch of freed slots and, if `refill`, fill that of ready ones, which has run out.
    /// From then on the trays hold `depth` slots, as far as they have places.
    #[inline(always)]
    pub fn exchange(&mut self, depth: usize, refill: bool, trade: impl FnOnce(&mut Batch, &mut Batch)) {
        let len = self.freed.len();
        let used = len - self.depth..len - self.freed.left();
        self.depth = depth.min(len);
        self.freed.rewind(depth);
        if refill {
            self.ready.rewind(depth);
        }
        trade(&mut self.freed[used], if refill { &mut self.ready[len - self.depth..] } else { &mut [] });
    }

    /// The ready tray's places, for their slots to be taken away.
    pub fn ready(&mut self) -> &mut Batch {
        &mut self.ready
    }

    /// Every slot that is held here.
    pub fn slots(&self) -> impl Iterator<Item = &Free> {
        self.ready.iter().chain(self.freed.iter()).flatten()
    }
}
