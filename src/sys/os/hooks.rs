//! Switches by which tests force fallbacks and failing system calls.
//!
//! They exist only with the `test-hooks` feature, and are set from `S2ALLOC_TEST`. Without it every
//! question has a constant answer.

use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use linux_raw_sys::general::{__NR_madvise, __NR_mmap, __NR_mprotect, __NR_mremap};

use crate::sys::mix;
use crate::sys::process::with_variable;

const ENABLED: bool = cfg!(feature = "test-hooks");

/// Something that a test can force. Its place in [`NAMES`] is its number.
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
    /// The thread's word lives in a pthread key.
    KeyTls,
    /// The kernel cannot track writes.
    NoWriteTracking,
    /// glibc has no `_dl_find_object`.
    #[cfg_attr(not(target_env = "gnu"), allow(dead_code))]
    NoFindObject,
    /// The process's secret is a published one.
    KnownSecret,
    /// The memory call with this ordinal fails.
    Fail,
    /// Memory calls fail from this ordinal on.
    FailFrom,
    /// One memory call in this many fails.
    FailRate,
    /// Only this system call is counted and failed.
    FailOnly,
}

const NAMES: [&str; 15] = [
    "page",
    "map_count",
    "no_aes",
    "no_vector",
    "no_guard_markers",
    "no_populate",
    "no_dontunmap",
    "key_tls",
    "no_write_tracking",
    "no_find_object",
    "known_secret",
    "fail",
    "fail_from",
    "fail_rate",
    "fail_only",
];
const MEMORY_CALLS: [(&str, u32); 4] =
    [("mmap", __NR_mmap), ("mremap", __NR_mremap), ("mprotect", __NR_mprotect), ("madvise", __NR_madvise)];

static VALUES: [AtomicUsize; NAMES.len()] = [const { AtomicUsize::new(0) }; NAMES.len()];
static CALLS: AtomicUsize = AtomicUsize::new(0);

impl Hook {
    /// The forced value, if there is one.
    #[inline(always)]
    pub fn value(self) -> Option<usize> {
        ENABLED.then(|| VALUES[self as usize].load(Relaxed)).filter(|&value| value != 0)
    }

    /// Whether a test has set this hook.
    #[inline(always)]
    pub fn is_set(self) -> bool {
        self.value().is_some()
    }
}

/// Applies `S2ALLOC_TEST`.
pub fn read_environment() {
    if ENABLED {
        with_variable("S2ALLOC_TEST", |list| {
            configure(core::str::from_utf8(list).unwrap_or(""));
        });
    }
}

/// Sets the hooks in a list such as `page=16384,no_aes`, and starts counting calls afresh.
pub fn configure(list: &str) {
    for item in list.split(',') {
        let (name, text) = item.split_once('=').unwrap_or((item, "1"));
        let call = MEMORY_CALLS.iter().find(|call| call.0 == text).map(|call| call.1 as usize);
        if let Some(hook) = NAMES.iter().position(|&known| known == name) {
            VALUES[hook].store(call.or(text.parse().ok()).unwrap_or(0), Relaxed);
        }
    }
    CALLS.store(0, Relaxed);
}

/// Whether this memory call is to fail without being made.
#[inline(always)]
pub fn fails(number: u32) -> bool {
    if !ENABLED || Hook::FailOnly.value().is_some_and(|only| only != number as usize) {
        return false;
    }
    let ordinal = CALLS.fetch_add(1, Relaxed) + 1;
    let scattered = (mix(0, ordinal) >> 40) as usize;
    Hook::Fail.value() == Some(ordinal)
        || Hook::FailFrom.value().is_some_and(|first| ordinal >= first)
        || Hook::FailRate.value().is_some_and(|rate| scattered.is_multiple_of(rate))
}
