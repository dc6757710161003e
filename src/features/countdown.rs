//! What a lane does for `sample`, `heap_profile` and `uses`, so that those need not send every call the slow way.

use s2alloc_inspect::compiled::GranuleMap;

use super::uses::{FREED, LIVE};

/// One thread's part of those features. It stays with the cache, so short-lived threads are sampled too.
pub struct LaneHooks {
    /// The allocations that may pass before one is guarded.
    pub(super) calls: usize,
    /// The bytes that may pass before one is sampled for the profile.
    pub(super) bytes: usize,
    /// How often the profile had been switched when that was drawn.
    pub(super) profile_changes: usize,
    pub(super) shadow: Option<GranuleMap>,
}

impl LaneHooks {
    /// Whether a block of this size can do without the general path.
    #[inline(always)]
    pub fn admits(&self, size: usize) -> bool {
        self.calls != 0 && size <= self.bytes
    }

    /// Counts a block that has been admitted.
    #[inline(always)]
    pub fn count(&mut self, size: usize) {
        (self.calls, self.bytes) = (self.calls - 1, self.bytes - size);
    }

    /// Counts a block that has been admitted, and marks it.
    #[inline(always)]
    pub fn allocated(&mut self, address: usize, size: usize) {
        self.count(size);
        if let Some(shadow) = self.shadow {
            shadow.fill(address, size, LIVE);
        }
    }

    /// Notes a sound block that is about to be freed, by this attempt or by the general path.
    #[inline(always)]
    pub fn freeing(&self, address: usize, size: usize) {
        if let Some(shadow) = self.shadow {
            shadow.fill(address, size, FREED);
        }
    }
}
