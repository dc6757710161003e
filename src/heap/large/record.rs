//! A large block's record. It outlives the block while the addresses are in quarantine.

use core::ops::Range;

use super::body::Body;
use crate::report::Block;
use crate::sys::atomic::{Acquire, AtomicBool, AtomicU8, AtomicUsize, Relaxed, Release};
use crate::sys::{Lent, Link, Lock, Reservation};

/// What a record holds on to.
#[derive(Default)]
pub enum Home {
    /// Nothing.
    #[default]
    None,
    /// A live block's memory.
    Live(Body<Lent>),
    /// A kept mapping that is free, and inaccessible until its next block.
    Covered(Body),
    /// The addresses of a freed block that had a mapping of its own.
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
}

/// It changes under its own lock, and all but the home can be read without that.
#[derive(Default)]
pub struct Large {
    /// The lock, and what the record holds.
    pub home: Lock<Home>,
    start: AtomicUsize,
    len: AtomicUsize,
    stage: AtomicU8,
    address: AtomicUsize,
    size: AtomicUsize,
    /// Names the only requests that may reuse the addresses, or is zero.
    pub group: AtomicUsize,
    /// For whoever unparks blocks, who may have to do so with no memory left.
    pub scratch: AtomicBool,
    /// Its key in side tables.
    pub number: usize,
    /// The next record in whichever list this one is in.
    pub next: Link<Large>,
    /// The record that was made before this one.
    pub older: Option<&'static Large>,
}

/// Puts a record at the head of a list that the caller's lock guards.
pub fn push(list: &Link<Large>, large: &'static Large) {
    large.next.set(list.get());
    list.set(Some(large));
}

/// Takes the first record that `suits` out of such a list.
pub fn take(list: &Link<Large>, suits: impl Fn(&Large) -> bool) -> Option<&'static Large> {
    let mut link = list;
    loop {
        let large = link.get()?;
        if suits(large) {
            link.set(large.next.get());
            return Some(large);
        }
        link = &large.next;
    }
}

impl Large {
    /// A record that holds nothing.
    pub fn new(number: usize, older: Option<&'static Self>) -> Self {
        Self { number, older, ..Self::default() }
    }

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
        Block { address: self.address.load(Relaxed), size: self.size.load(Relaxed), ..Block::default() }
    }

    /// Describes the block.
    pub fn set_block(&self, address: usize, size: usize) {
        self.address.store(address, Relaxed);
        self.size.store(size, Relaxed);
    }
}
