//! A large block's record. It outlives the block while the addresses are in quarantine.

use core::ops::Range;

use super::bucket::Bucket;
use super::mapping::BlockMapping;
use crate::heap::list::{Links, Listed};
use crate::report::Block;
use crate::sys::atomic::{Acquire, AtomicBool, AtomicU8, AtomicUsize, Relaxed, Release};
use crate::sys::{Lent, Link, Lock, Reservation};

/// What a record holds on to.
#[derive(Default)]
pub enum Backing {
    /// Nothing.
    #[default]
    None,
    /// A live block's memory.
    Live(BlockMapping<Lent>),
    /// A free slot, which is all zero.
    Wiped(BlockMapping),
    /// A packed mapping that is free, and inaccessible until its next block.
    Covered(BlockMapping),
    /// The addresses of a freed block whose mapping was movable.
    Sealed(Reservation),
}

/// Where a block is in its life.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    /// Freed, or never used.
    Freed,
    /// Live.
    Live,
    /// Freed and parked.
    Parked,
    /// Freed, with a packed mapping that has no group and is listed in its bucket.
    Spare,
    /// Freed, in a slot that stays accessible.
    Wiped,
}

/// It changes under its own lock, and all but the backing can be read without that.
#[derive(Default)]
pub struct Large {
    /// The lock, and what the record holds.
    pub backing: Lock<Backing>,
    start: AtomicUsize,
    len: AtomicUsize,
    stage: AtomicU8,
    address: AtomicUsize,
    size: AtomicUsize,
    /// The bucket that its mapping serves. Addresses that `realloc` has left have none.
    pub(super) bucket: Link<Bucket>,
    /// The bucket that its last block is counted in, which is the same unless that is one of slots.
    pub(super) history: Link<Bucket>,
    /// When its slot was freed, by the clock of the free slots.
    pub(super) freed_at: AtomicUsize,
    /// For whoever unparks blocks, who may have to do so with no memory left.
    pub scratch: AtomicBool,
    /// Its key in side tables.
    pub number: usize,
    links: [Links<Large>; 2],
    /// The record that was made before this one.
    pub older: Option<&'static Large>,
}

impl Listed for Large {
    fn links(&self) -> &[Links<Self>; 2] {
        &self.links
    }
}

impl Large {
    /// A record that holds nothing.
    pub fn new(number: usize, older: Option<&'static Self>) -> Self {
        Self { number, older, ..Self::default() }
    }

    /// Names the only requests that may reuse the addresses, or is zero.
    pub fn group(&self) -> usize {
        self.bucket.get().map_or(0, |bucket| bucket.key.group)
    }

    /// Whether the program asked for its block to be aligned to a page, or more.
    pub fn is_page_aligned(&self) -> bool {
        self.bucket.get().is_some_and(|bucket| bucket.key.align != 0)
    }

    /// The addresses by which the record is found.
    #[inline(always)]
    pub fn range(&self) -> Range<usize> {
        loop {
            // The length is zero while the start changes.
            let (len, start) = (self.len.load(Acquire), self.start.load(Acquire));
            if self.len.load(Acquire) == len {
                return start..start + len;
            }
        }
    }

    /// Whether `address` is among them.
    #[inline(always)]
    pub fn holds(&self, address: usize) -> bool {
        let range = self.range();
        address.wrapping_sub(range.start) < range.end - range.start
    }

    /// [`Self::holds`], but it may be wrong while they change.
    #[inline(always)]
    pub fn seems_to_hold(&self, address: usize) -> bool {
        address.wrapping_sub(self.start.load(Acquire)) < self.len.load(Acquire)
    }

    /// Gives up all but the first `len` of them.
    pub(super) fn shorten(&self, len: usize) {
        self.len.store(len, Release);
    }

    /// Changes them. They must be given up here before they are unmapped, when another block may get them.
    pub(super) fn set_range(&self, range: Range<usize>) {
        self.len.store(0, Release);
        self.start.store(range.start, Release);
        self.len.store(range.len(), Release);
    }

    /// Whether the block is at `stage`.
    pub fn is(&self, stage: Stage) -> bool {
        self.stage.load(Acquire) == stage as u8
    }

    /// Whether the block is live.
    pub fn is_live(&self) -> bool {
        self.is(Stage::Live)
    }

    /// Changes the stage.
    pub fn set_stage(&self, stage: Stage) {
        self.stage.store(stage as u8, Release);
    }

    /// The block, live or freed.
    pub fn block(&self) -> Block {
        Block { address: self.address.load(Relaxed), size: self.size.load(Relaxed) }
    }

    /// Describes the block.
    pub fn set_block(&self, address: usize, size: usize) {
        self.address.store(address, Relaxed);
        self.size.store(size, Relaxed);
    }
}
