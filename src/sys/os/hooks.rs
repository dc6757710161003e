//! Switches by which tests force fallbacks. Without the `test-hooks` feature every question has a constant answer.

#[cfg(all(feature = "test-hooks", any(test, feature = "shadow")))]
pub use super::forced::configure;
#[cfg(feature = "test-hooks")]
pub use super::forced::{fails, read_environment};

/// Unit tests share a process, so theirs stay unset.
#[cfg(all(test, not(feature = "test-hooks")))]
pub fn configure(_: &str) {}

/// Something that a test can force.
#[derive(Clone, Copy)]
pub enum Hook {
    /// The page size.
    Page,
    /// The value of `vm.max_map_count`.
    MapCount,
    /// The CPU has no AES instructions.
    NoAes,
    /// The CPU has no wide vectors.
    NoVector,
    /// The kernel has no `MADV_GUARD_INSTALL`.
    NoGuardMarkers,
    /// The kernel has no `MADV_POPULATE_WRITE`.
    NoPopulate,
    /// The kernel has no `MREMAP_DONTUNMAP`.
    NoDontUnmap,
    /// The kernel has no `membarrier`.
    NoMembarrier,
    /// The thread's word lives in a pthread key.
    KeyTls,
    /// The kernel cannot track writes.
    NoWriteTracking,
    /// glibc has no `_dl_find_object`.
    #[cfg_attr(not(target_env = "gnu"), allow(dead_code))]
    NoFindObject,
    /// The process's secret is a published one.
    KnownSecret,
}

impl Hook {
    /// The forced value, if there is one.
    #[inline(always)]
    pub fn value(self) -> Option<usize> {
        #[cfg(feature = "test-hooks")]
        return super::forced::value(self as usize);
        #[cfg(not(feature = "test-hooks"))]
        None
    }

    /// Whether a test has set this hook.
    #[inline(always)]
    pub fn is_set(self) -> bool {
        self.value().is_some()
    }
}
