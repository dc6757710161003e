//! What the program has asked of `mallopt`. That changes which freed pages stay in memory, and no defence.

use core::ffi::c_int;

use super::policy::ALLOWANCE;
use crate::sys::atomic::{AtomicBool, AtomicUsize, Relaxed};

/// glibc's numbers for the parameters, which musl's headers do not have.
const M_TRIM_THRESHOLD: c_int = -1;
const M_MMAP_THRESHOLD: c_int = -3;
const M_MMAP_MAX: c_int = -4;
/// Stands for a threshold that has not been set.
const UNSET: usize = usize::MAX;

/// The settings.
pub struct Retention {
    trim_threshold: AtomicUsize,
    mmap_threshold: AtomicUsize,
    /// Whether `M_MMAP_MAX` is 0, with which glibc keeps the pages of blocks of any size.
    keeps_any_size: AtomicBool,
}

impl Default for Retention {
    fn default() -> Self {
        Self {
            trim_threshold: AtomicUsize::new(0),
            mmap_threshold: AtomicUsize::new(UNSET),
            keeps_any_size: AtomicBool::new(false),
        }
    }
}

impl Retention {
    /// `mallopt`. Other parameters tune what s2alloc does not have.
    pub fn set(&self, parameter: c_int, value: c_int) {
        // As in glibc, a negative size is a very large one.
        let size = usize::try_from(value).unwrap_or(usize::MAX / 4);
        match parameter {
            M_TRIM_THRESHOLD => self.trim_threshold.store(size, Relaxed),
            M_MMAP_THRESHOLD => self.mmap_threshold.store(size, Relaxed),
            M_MMAP_MAX => self.keeps_any_size.store(value <= 0, Relaxed),
            _ => {}
        }
    }

    /// The idle bytes that stay in memory whatever the usual caps say.
    pub fn bytes(&self) -> usize {
        self.trim_threshold.load(Relaxed)
    }

    /// The most idle bytes of large blocks, in place of the `usual`, if a block of `size` bytes is to be among them.
    pub fn cap_for(&self, size: usize, usual: usize) -> usize {
        match self.mmap_threshold.load(Relaxed) {
            _ if self.keeps_any_size.load(Relaxed) => usual.max(self.bytes()),
            UNSET if size > ALLOWANCE => usual,
            UNSET => usual.max(self.bytes()),
            threshold if size >= threshold => 0,
            // glibc's own rule, where it raises the threshold itself.
            threshold => usual.max(self.bytes()).max(2 * threshold.min(c_int::MAX as usize)),
        }
    }
}
