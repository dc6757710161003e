//! The `limit` option: a cap on the bytes of slots and large blocks in use.

use crate::sys::atomic::{AtomicUsize, Relaxed};

/// Counts only if there is a cap, and then every call takes the slow path.
pub struct Limit {
    most: Option<usize>,
    used: AtomicUsize,
}

impl Limit {
    /// A cap of `most` bytes, or none for 0 and `usize::MAX`.
    pub fn new(most: usize) -> Self {
        Self { most: (most != 0 && most != usize::MAX).then_some(most), used: AtomicUsize::new(0) }
    }

    /// Whether there is a cap.
    pub fn is_set(&self) -> bool {
        self.most.is_some()
    }

    /// Counts `bytes` as in use, unless that would pass the cap.
    #[inline]
    pub fn charge(&self, bytes: impl Fn() -> usize) -> bool {
        let add = |most| {
            self.used.fetch_update(Relaxed, Relaxed, |used| used.checked_add(bytes()).filter(|&sum| sum <= most))
        };
        self.most.is_none_or(|most| add(most).is_ok())
    }

    /// Undoes [`Self::charge`].
    #[inline]
    pub fn refund(&self, bytes: impl Fn() -> usize) {
        if self.is_set() {
            self.used.fetch_sub(bytes(), Relaxed);
        }
    }
}
