//! A slot's record: its state and its block's place, in one word that is kept out of band.
//!
//! A free slot keeps the place of its last block, for the free block canary and for reports. Only
//! `slots.rs` stores records, so one that is live shows that the program has the block.

use crate::sys::opaque;

/// The alignment of every slot and block.
pub const ALIGNMENT: usize = 16;

/// A record has no room for an offset in a longer slot.
pub const LONGEST_SLOT: usize = ALIGNMENT << (STATE_SHIFT - SIZE_BITS);

const SIZE_BITS: u32 = 17;
const STATE_SHIFT: u32 = 30;
const PLACE: u32 = (1 << STATE_SHIFT) - 1;
/// A size that no small block has. It stands for an empty block at offset 0, whose own bits are all zero.
const EMPTY_AT_START: u32 = (1 << SIZE_BITS) - 1;

/// Where a block lies within its slot or mapping.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    /// The bytes before it.
    pub offset: usize,
    /// The bytes in it.
    pub size: usize,
}

impl Place {
    /// That of a block of `size` bytes, in memory that starts where the block does.
    #[inline(always)]
    pub fn at_start(size: usize) -> Self {
        Self { offset: 0, size }
    }

    /// The offset of the first byte past the block.
    #[inline(always)]
    pub fn end(self) -> usize {
        self.offset + self.size
    }

    /// Whether it is aligned, ends before a slot of `len` bytes does, and can be told by a record.
    #[inline(always)]
    pub(super) fn fits(self, len: usize) -> bool {
        let is_told = self.offset.is_multiple_of(ALIGNMENT) && self.size < EMPTY_AT_START as usize;
        is_told && self.offset.checked_add(self.size).is_some_and(|end| end < len)
    }
}

/// What a slot holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SlotState {
    /// Zeros: it has never been used, or has been released or repaired.
    Zero = 0,
    /// What its class leaves in a freed slot. Also a block that is being freed or resized right now.
    Freed = 1,
    /// A live block that may not be freed or resized by the hot path.
    Watched = 2,
    /// A live block. It differs from [`Self::Freed`] in one bit.
    Live = 3,
}

/// Two bits of state, 13 of offset in units of 16 bytes, and 17 of size.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record(pub(super) u32);

impl Record {
    /// That of a slot that has never been used.
    pub const UNUSED: Self = Self(0);

    /// A record of a small block.
    #[inline(always)]
    pub fn new(state: SlotState, place: Place) -> Self {
        // The fields do not overlap. Hidden from the compiler, that lets one instruction add all three.
        let offset = opaque(place.offset << (SIZE_BITS - ALIGNMENT.ilog2()));
        Self((offset + place.size + ((state as usize) << STATE_SHIFT)) as u32)
    }

    /// The same place in another state.
    #[inline(always)]
    pub fn with(self, state: SlotState) -> Self {
        Self(self.0 & PLACE | (state as u32) << STATE_SHIFT)
    }

    /// The record, once freed, of a block that is live and not watched.
    #[inline(always)]
    pub(super) fn ended(self) -> Self {
        Self(self.0 & !((SlotState::Live as u32 ^ SlotState::Freed as u32) << STATE_SHIFT))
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
    pub fn state(self) -> SlotState {
        match self.0 >> STATE_SHIFT {
            0 => SlotState::Zero,
            1 => SlotState::Freed,
            2 => SlotState::Watched,
            _ => SlotState::Live,
        }
    }

    /// Whether the slot holds a live block, watched or not.
    #[inline(always)]
    pub fn is_live(self) -> bool {
        self.0 >> STATE_SHIFT >= SlotState::Watched as u32
    }

    /// The block's size, if it is live, not watched and at `offset`, which is below [`LONGEST_SLOT`]. One comparison
    /// tests all three: the state lies just above the offset, and no offset can make up for a difference there.
    #[inline(always)]
    pub fn size_if_live_at(self, offset: usize) -> Option<usize> {
        debug_assert!(offset < LONGEST_SLOT);
        // A rotation, unlike a shift, can leave its operand as it is.
        let rotated = opaque(self.0.rotate_right(SIZE_BITS - ALIGNMENT.ilog2()) as usize);
        let state_and_offset = rotated & ((u32::MAX >> SIZE_BITS) as usize * ALIGNMENT);
        (state_and_offset.wrapping_sub(offset) == SlotState::Live as usize * LONGEST_SLOT)
            .then(|| opaque(self.place().size))
    }

    /// Where the block lies or lay.
    #[inline(always)]
    pub fn place(self) -> Place {
        Place {
            offset: ((self.0 & PLACE) >> SIZE_BITS) as usize * ALIGNMENT,
            size: (self.0 % (1 << SIZE_BITS)) as usize,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_zeroed_slot_remembers_its_last_block_and_that_it_was_used() {
        for (offset, size) in [(0, 0), (0, 1), (16, 0), ((1 << 17) - ALIGNMENT, 1 << 16)] {
            let zeroed = Record::new(SlotState::Freed, Place { offset, size }).zeroed();
            for record in [zeroed, zeroed.zeroed()] {
                assert_eq!((record.state(), record.last_place()), (SlotState::Zero, Place { offset, size }));
                assert_ne!(record, Record::UNUSED);
            }
        }
    }
}
