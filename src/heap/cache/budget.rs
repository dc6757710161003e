//! How much a thread's bins may hold. Some bytes are the thread's own, and the rest come from a budget that all threads
//! share, so that what idle threads hold is bounded however they came by it.

use crate::heap::small::blocks::SmallBlocks;
use crate::heap::space::policy::{self, OWN_BINS, SHARED_BINS};
use crate::sys::atomic::Relaxed;

/// The bytes of slots that one thread's bins have room for.
#[derive(Default)]
pub struct BinBudget(usize);

impl BinBudget {
    /// The part of `bytes` that comes from the shared budget.
    fn shared(bytes: usize) -> usize {
        bytes.saturating_sub(OWN_BINS)
    }

    /// Adds `bytes`, if the thread may have them.
    pub fn grow(&mut self, small: &SmallBlocks, bytes: usize) -> bool {
        let more = Self::shared(self.0 + bytes) - Self::shared(self.0);
        let draw = |spent: usize| Some(spent + more).filter(|&spent| spent <= SHARED_BINS);
        let is_granted = more == 0
            || self.0 + bytes <= policy::room_in_bins(small.threads())
                && small.bin_budget.fetch_update(Relaxed, Relaxed, draw).is_ok();
        self.0 += if is_granted { bytes } else { 0 };
        is_granted
    }

    /// Gives `bytes` back.
    pub fn shrink(&mut self, small: &SmallBlocks, bytes: usize) {
        let less = Self::shared(self.0) - Self::shared(self.0 - bytes);
        if less != 0 {
            small.bin_budget.fetch_sub(less, Relaxed);
        }
        self.0 -= bytes;
    }

    /// Whether the thread has more than its share, now that there are more threads.
    pub fn is_exceeded(&self, small: &SmallBlocks) -> bool {
        self.0 > OWN_BINS && self.0 > policy::room_in_bins(small.threads())
    }
}
