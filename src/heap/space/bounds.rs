//! The lowest and highest addresses that a part of the heap has ever had, which spare most other addresses a search.

use core::ops::Range;

use crate::sys::atomic::{AtomicUsize, Relaxed};

/// They only widen.
pub struct Bounds {
    lowest: AtomicUsize,
    highest: AtomicUsize,
}

impl Default for Bounds {
    fn default() -> Self {
        Self { lowest: AtomicUsize::new(usize::MAX), highest: AtomicUsize::new(0) }
    }
}

impl Bounds {
    /// Widens them to hold `range`, unless that is empty.
    pub fn include(&self, range: &Range<usize>) {
        if !range.is_empty() {
            self.lowest.fetch_min(range.start, Relaxed);
            self.highest.fetch_max(range.end, Relaxed);
        }
    }

    /// Whether `address` lies within them.
    #[inline(always)]
    pub fn contains(&self, address: usize) -> bool {
        address < self.highest.load(Relaxed) && address >= self.lowest.load(Relaxed)
    }
}
