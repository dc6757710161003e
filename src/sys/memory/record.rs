//! A slot's record: its state and its block's place, in one word that is kept out of band.
//!
//! A free slot keeps the place of its last block, for the free block canary and for reports.

use crate::defence::Place;
use crate::defence::free_check::Form;
use crate::defence::offset::ALIGNMENT;
use crate::sys::atomic::{Acquire, AtomicU32, Relaxed, Release};

const SIZE_BITS: u32 = 17;
const STATE_SHIFT: u32 = 30;
const PLACE: u32 = (1 << STATE_SHIFT) - 1;
/// A size that no small block has. It stands for an empty block at offset 0, whose own bits are all zero.
const EMPTY_AT_START: u32 = (1 << SIZE_BITS) - 1;

/// What a slot holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// Zeros: it has never been used, or has been released or repaired.
    Zero = 0,
    /// What its class leaves in a freed slot. Also a block that is being freed or resized right now.
    Freed = 1,
    /// A live block.
    Live = 2,
    /// A live block that has an ID.
    Tagged = 3,
}

/// See the module.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record(u32);

impl Record {
    /// That of a slot that has never been used.
    pub const UNUSED: Self = Self(0);

    /// A record of a small block.
    #[inline(always)]
    pub fn new(state: State, place: Place) -> Self {
        Self((state as u32) << STATE_SHIFT | (place.offset << (SIZE_BITS - ALIGNMENT.ilog2()) | place.size) as u32)
    }

    /// Reads a slot's record.
    #[inline(always)]
    pub fn load(word: &AtomicU32) -> Self {
        Self(word.load(Acquire))
    }

    /// Publishes this as a slot's record.
    #[inline(always)]
    pub fn store(self, word: &AtomicU32) {
        word.store(self.0, Release);
    }

    /// Takes a live block out of sight before its bytes change, so that a thread that is verifying
    /// the heap passes over it. If `atomic`, this fails when another thread got there first.
    #[inline(always)]
    pub fn withdraw(self, word: &AtomicU32, atomic: bool) -> bool {
        let freed = self.with(State::Freed).0;
        if atomic {
            let first = word.compare_exchange(self.0, freed, Acquire, Relaxed).is_ok();
            core::sync::atomic::fence(Release);
            return first;
        }
        word.store(freed, Relaxed);
        core::sync::atomic::compiler_fence(Release);
        true
    }

    /// Marks a live block as having an ID. Fails if its record has meanwhile changed in any other way.
    pub fn tag(self, word: &AtomicU32) -> bool {
        let tagged = self.with(State::Tagged).0;
        self.is_live() && word.compare_exchange(self.0, tagged, Relaxed, Relaxed).err().is_none_or(|now| now == tagged)
    }

    /// The same place in another state.
    #[inline(always)]
    pub fn with(self, state: State) -> Self {
        Self(self.0 & PLACE | (state as u32) << STATE_SHIFT)
    }

    /// The record of a used slot that has been zeroed. It is never [`Self::UNUSED`], which goes unchecked.
    pub fn zeroed(self) -> Self {
        Self(if self.0 & PLACE == 0 { EMPTY_AT_START } else { self.0 & PLACE })
    }

    /// [`Self::place`], for a slot that may have been zeroed since.
    pub fn last_place(self) -> Place {
        if self.0 == EMPTY_AT_START { Self::UNUSED } else { self }.place()
    }

    /// The state.
    #[inline(always)]
    pub fn state(self) -> State {
        match self.0 >> STATE_SHIFT {
            0 => State::Zero,
            1 => State::Freed,
            2 => State::Live,
            _ => State::Tagged,
        }
    }

    /// Whether the slot holds a live block, tagged or not.
    #[inline(always)]
    pub fn is_live(self) -> bool {
        self.0 >> STATE_SHIFT >= State::Live as u32
    }

    /// The block's size, if it is live, untagged and at `offset`. One comparison tests all three: with the state
    /// rotated to the bottom, an offset that is misaligned or too large has bits where the record has none.
    #[inline(always)]
    pub fn size_if_live_at(self, offset: usize) -> Option<usize> {
        const TURN: u32 = u32::BITS - STATE_SHIFT;
        let without_size = (self.0 & !((1 << SIZE_BITS) - 1)).rotate_left(TURN) as usize;
        let expected = offset << (SIZE_BITS + TURN - ALIGNMENT.ilog2()) | State::Live as usize;
        (without_size == expected).then(|| self.place().size)
    }

    /// Where the block lies or lay.
    #[inline(always)]
    pub fn place(self) -> Place {
        Place {
            offset: ((self.0 & PLACE) >> SIZE_BITS) as usize * ALIGNMENT,
            size: (self.0 % (1 << SIZE_BITS)) as usize,
        }
    }

    /// What this free slot holds, in a class that leaves `freed` in its slots.
    #[inline(always)]
    pub fn form(self, freed: Form) -> Form {
        if self.state() == State::Freed { freed } else { Form::ZERO }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_zeroed_slot_remembers_its_last_block_and_that_it_was_used() {
        for (offset, size) in [(0, 0), (0, 1), (16, 0), ((1 << 17) - ALIGNMENT, 1 << 16)] {
            let zeroed = Record::new(State::Freed, Place { offset, size }).zeroed();
            for record in [zeroed, zeroed.zeroed()] {
                assert_eq!((record.state(), record.last_place()), (State::Zero, Place { offset, size }));
                assert_ne!(record, Record::UNUSED);
            }
        }
    }
}
