//! What an address leads to: a slot or a large block's mapping, with its block and its bounds.

use super::large::record::Large;
use super::small::sub_bag::{self, Slot};
use crate::report::Block;

/// Where a block is, was or could be. It gives no right to the memory.
#[derive(Clone, Copy)]
pub enum Location {
    /// A slot.
    Slot(Slot),
    /// A large block's record.
    Large(&'static Large),
}

impl Location {
    /// Its addresses.
    #[cfg(any(test, feature = "shadow"))]
    pub fn bounds(self) -> core::ops::Range<usize> {
        match self {
            Self::Slot(slot) => slot.start()..slot.start() + slot.array().stride(),
            Self::Large(large) => large.range(),
        }
    }

    /// Its block, live or freed, unless it has never had one; and whether that is live.
    pub fn block(self) -> Option<(Block, bool)> {
        match self {
            Self::Slot(slot) => {
                let record = slot.record();
                Some((sub_bag::block_in(slot, record)?, record.is_live()))
            }
            Self::Large(large) => Some((large.block(), large.is_live())),
        }
    }

    /// Its block, if that is live.
    pub fn live_block(self) -> Option<Block> {
        self.block().and_then(|(block, is_live)| is_live.then_some(block))
    }
}
