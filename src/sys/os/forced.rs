//! The values that tests have given the hooks, through `S2ALLOC_TEST`.

use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use linux_raw_sys::general::{__NR_madvise, __NR_mmap, __NR_mprotect, __NR_mremap};

use crate::sys::mix;
use crate::sys::process::with_variable;

/// The hooks of `hooks.rs` in order, and then those for failing memory calls.
const NAMES: [&str; 16] = [
    "page",
    "map_count",
    "no_aes",
    "no_vector",
    "no_guard_markers",
    "no_populate",
    "no_dontunmap",
    "no_membarrier",
    "key_tls",
    "no_write_tracking",
    "no_find_object",
    "known_secret",
    "fail",
    "fail_from",
    "fail_rate",
    "fail_only",
];
/// The memory call with this ordinal fails.
const FAIL: usize = 12;
/// Memory calls fail from this ordinal on.
const FAIL_FROM: usize = 13;
/// One memory call in this many fails.
const FAIL_RATE: usize = 14;
/// Only this system call is counted and failed.
const FAIL_ONLY: usize = 15;
const MEMORY_CALLS: [(&str, u32); 4] =
    [("mmap", __NR_mmap), ("mremap", __NR_mremap), ("mprotect", __NR_mprotect), ("madvise", __NR_madvise)];

static VALUES: [AtomicUsize; NAMES.len()] = [const { AtomicUsize::new(0) }; NAMES.len()];
static CALLS: AtomicUsize = AtomicUsize::new(0);

/// The value of the hook with this number, if it has one.
pub fn value(hook: usize) -> Option<usize> {
    Some(VALUES[hook].load(Relaxed)).filter(|&value| value != 0)
}

/// Applies `S2ALLOC_TEST`.
pub fn read_environment() {
    with_variable("S2ALLOC_TEST", |list| configure(core::str::from_utf8(list).unwrap_or("")));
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
pub fn fails(number: u32) -> bool {
    if value(FAIL_ONLY).is_some_and(|only| only != number as usize) {
        return false;
    }
    let ordinal = CALLS.fetch_add(1, Relaxed) + 1;
    let scattered = (mix(0, ordinal) >> 40) as usize;
    value(FAIL) == Some(ordinal)
        || value(FAIL_FROM).is_some_and(|first| ordinal >= first)
        || value(FAIL_RATE).is_some_and(|rate| scattered.is_multiple_of(rate))
}
