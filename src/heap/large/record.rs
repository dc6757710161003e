//! A large block's record. It outlives the block while the addresses are in quarantine.

use core::ops::Range;

use super::body::Body;
use crate::heap::sub_bag::Shelf;
use crate::report::{Block, StackId};
use crate::sys::atomic::{Acquire, AtomicU16, AtomicU32, AtomicUsize, Relaxed, Release};
use crate::sys::{Link, Lock, Reservation};

/// What a record holds on to.
#[derive(Default)]
pub enum Home {
    /// Nothing.
    #[default]
    None,
    /// A mapping that is counted against the budget, and so may move or be unmapped.
    Own(Body),
    /// A mapping that stays where it is and serves one block after another. The kernel merges such
    /// neighbours into shared regions, so they cost no mappings.
    Kept(Body),
    /// The addresses of a freed block that had a mapping of its own.
    Sealed(Reservation),
}

impl Home {
    /// The memory, if there is any.
    pub fn body(&mut self) -> Option<&mut Body> {
        match self {
            Self::Own(body) | Self::Kept(body) => Some(body),
            Self::None | Self::Sealed(_) => None,
        }
    }

    /// The addresses held.
    pub fn range(&self) -> Range<usize> {
        match self {
            Self::Own(body) | Self::Kept(body) => body.pages().start()..body.pages().start() + body.pages().len(),
            Self::Sealed(reservation) => reservation.range(),
            Self::None => 0..0,
        }
    }
}

/// Where a block is in its life.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum State {
    /// Freed, or never used.
    Freed,
    /// Live.
    Live,
    /// Freed, and waiting for a sweep.
    Waiting,
    /// Waiting, and the sweep under way has found no pointer to it so far.
    Condemned,
}

/// See the module. It changes under its own lock, and all but the home can be read without that.
#[derive(Default)]
pub struct Large {
    /// The lock, and what the record holds.
    pub home: Lock<Home>,
    start: AtomicUsize,
    len: AtomicUsize,
    state: AtomicU32,
    address: AtomicUsize,
    size: AtomicUsize,
    stacks: [AtomicU32; 2],
    /// The block's object ID, or zero.
    pub id: AtomicU16,
    /// The shelf of the context that alone may reuse the addresses.
    pub owner: Link<Shelf>,
    /// The next record in whichever list this one is in.
    pub next: Link<Large>,
    /// The record that was made before this one.
    pub older: Link<Large>,
}

impl Large {
    /// The addresses by which the record is found.
    pub fn range(&self) -> Range<usize> {
        let (len, start) = (self.len.load(Acquire), self.start.load(Acquire));
        // The length is zero while the start changes.
        if self.len.load(Acquire) == len { start..start + len } else { 0..0 }
    }

    /// Whether `address` is among them.
    #[inline(always)]
    pub fn holds(&self, address: usize) -> bool {
        let len = self.len.load(Acquire);
        address.wrapping_sub(self.start.load(Acquire)) < len && self.len.load(Acquire) == len
    }

    /// Changes them. They must be given up here before they are unmapped, when another block may get them.
    pub fn set_range(&self, range: Range<usize>) {
        self.len.store(0, Release);
        self.start.store(range.start, Release);
        self.len.store(range.len(), Release);
    }

    /// Whether the block is in `state`.
    pub fn is(&self, state: State) -> bool {
        self.state.load(Acquire) == state as u32
    }

    /// Whether the block is live.
    pub fn is_live(&self) -> bool {
        self.is(State::Live)
    }

    /// Changes the state.
    pub fn set_state(&self, state: State) {
        self.state.store(state as u32, Release);
    }

    /// The block, live or freed.
    pub fn block(&self) -> Block {
        let [allocated, freed] = [0, 1].map(|which| StackId(self.stacks[which].load(Relaxed)));
        Block { address: self.address.load(Relaxed), size: self.size.load(Relaxed), allocated, freed }
    }

    /// Describes the block.
    pub fn set_block(&self, block: Block) {
        self.address.store(block.address, Relaxed);
        self.size.store(block.size, Relaxed);
        self.stacks[0].store(block.allocated.0, Relaxed);
        self.stacks[1].store(block.freed.0, Relaxed);
    }
}
