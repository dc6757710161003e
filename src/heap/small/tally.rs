//! Counts of live small blocks. Each thread counts its own calls, so only the sum over all threads means anything.

use super::class::{CLASSES, Class};
use crate::sys::atomic::{AtomicUsize, Relaxed};
use crate::sys::{Link, meta};

/// Blocks, and their bytes. Both wrap, since one thread may free what another has allocated.
#[derive(Clone, Copy)]
pub struct Tally(&'static [AtomicUsize; 2]);

/// Adds to a count that only the caller changes.
#[inline(always)]
pub fn add(count: &AtomicUsize, amount: isize) {
    count.store(count.load(Relaxed).wrapping_add_signed(amount), Relaxed);
}

impl Tally {
    /// Counts a call by the thread that has this tally.
    #[inline(always)]
    pub fn count(self, blocks: isize, bytes: isize) {
        add(&self.0[0], blocks);
        add(&self.0[1], bytes);
    }
}

/// A tally for each class. The first that a heap makes is shared, and leads to the others.
pub struct Tallies {
    /// Each class's blocks and bytes.
    pub by_class: &'static [[AtomicUsize; 2]; CLASSES],
    /// Another thread's.
    pub next: Link<Tallies>,
}

impl Tallies {
    /// All zero.
    pub fn new() -> Option<&'static Self> {
        Some(meta::place(Self { by_class: meta::zeroed()?, next: Link::new() })?)
    }

    /// More tallies, for one thread at a time.
    pub fn another(&self) -> Option<&'static Self> {
        let made = Self::new()?;
        loop {
            let next = self.next.get();
            made.next.set(next);
            if self.next.replace(next, Some(made)) {
                return Some(made);
            }
        }
    }

    /// One class's.
    #[inline(always)]
    pub fn of(&self, class: Class) -> Tally {
        Tally(&self.by_class[class.index()])
    }

    /// Counts a call in tallies that threads share.
    pub fn count_shared(&self, class: Class, blocks: isize, bytes: isize) {
        for (count, amount) in self.by_class[class.index()].iter().zip([blocks, bytes]) {
            count.fetch_add(amount as usize, Relaxed);
        }
    }
}
