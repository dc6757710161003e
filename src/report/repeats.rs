//! Counts the repeats of each fault, so that a log does not fill with one bug.
//!
//! The limit is by count, not by time: a sandbox may forbid reading the clock.

use arrayvec::ArrayVec;

use super::check::Posted;
use super::fault::{Entry, Kind};

/// A fault is reported this many times, and then at each power of ten.
const BURST: u64 = 5;
/// The faults that are told apart. Any others share one count.
const DISTINCT: usize = 512;

/// The count of one fault.
#[derive(Clone, Copy)]
pub struct Repeat {
    pub signature: u64,
    /// What the first one was, and which call noticed it.
    pub kind: Kind,
    pub entry: Entry,
    pub count: u64,
    /// Where `s2alloc check` reads that count.
    pub posted: Option<Posted>,
}

impl Repeat {
    const NONE: Self = Self { signature: 0, kind: Kind::Overflow, entry: Entry::Malloc, count: 0, posted: None };

    /// Whether the latest one is to be reported.
    pub fn is_due(&self) -> bool {
        self.count <= BURST || self.count == 10u64.pow(self.count.ilog10())
    }

    /// Whether later ones may go unreported.
    pub fn is_limited(&self) -> bool {
        self.count >= BURST
    }
}

/// Every fault so far.
pub struct Repeats {
    tallies: ArrayVec<Repeat, DISTINCT>,
    /// The count of the faults for which there was no room.
    pub others: Repeat,
}

impl Repeats {
    pub const fn new() -> Self {
        Self { tallies: ArrayVec::new_const(), others: Repeat::NONE }
    }

    /// Counts a fault, and gives its own tally if there is room for one.
    pub fn count(&mut self, signature: u64, kind: Kind, entry: Entry) -> Option<&mut Repeat> {
        let place = self.tallies.iter().position(|tally| tally.signature == signature).unwrap_or(self.tallies.len());
        let first = Repeat { signature, kind, entry, ..Repeat::NONE };
        if place == self.tallies.len() && self.tallies.try_push(first).is_err() {
            self.others.count += 1;
            return None;
        }
        let tally = &mut self.tallies[place];
        tally.count += 1;
        Some(tally)
    }

    pub fn tallies(&self) -> &[Repeat] {
        &self.tallies
    }

    /// Forgets every fault.
    pub fn clear(&mut self) {
        self.tallies.clear();
        self.others = Repeat::NONE;
    }
}
