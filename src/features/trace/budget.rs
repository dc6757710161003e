//! A bound on the metadata that one table may take.

use crate::sys::atomic::{AtomicUsize, Relaxed};

/// Bytes of metadata that may still be taken.
pub struct ByteBudget(AtomicUsize);

impl ByteBudget {
    pub const fn new(bytes: usize) -> Self {
        Self(AtomicUsize::new(bytes))
    }

    pub fn spend(&self, bytes: usize) -> Option<()> {
        self.0.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(bytes)).ok().map(drop)
    }
}
