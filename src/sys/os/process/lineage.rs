//! Tells a process from its parent and its siblings, even after a `_Fork` or a raw `clone`, which run no
//! fork handler. Asking makes no system call, so it works in any sandbox.
#![allow(unsafe_code)]

use core::ptr::with_exposed_provenance;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use linux_raw_sys::general::MADV_WIPEONFORK;

use crate::sys::os::memory::{self, Access, MapFlags};

/// Numbers the processes that descend from one `exec`.
pub struct Lineage {
    /// One more than this process's number. The kernel zeroes it in every child.
    own: &'static AtomicU64,
    /// How many numbers have been taken. All the processes share it.
    taken: &'static AtomicU64,
}

/// A word on a page of its own, which is never unmapped.
fn word(is_shared: bool) -> Option<&'static AtomicU64> {
    let flags = if is_shared { MapFlags::SHARED } else { MapFlags::empty() };
    // SAFETY: the kernel picks the place. A new page is zero and aligned, and only atomics touch this one.
    unsafe { Some(&*with_exposed_provenance(memory::map(0, size_of::<u64>(), Access::ReadWrite, flags).ok()?)) }
}

impl Lineage {
    /// Makes this process number 0. Before Linux 4.14 the advice fails, and children keep that number.
    pub(super) fn new() -> Option<Self> {
        let (own, taken) = (word(false)?, word(true)?);
        // SAFETY: the page is ours, and zero is a valid value of the word.
        let _ = unsafe { memory::advise(own.as_ptr().addr(), size_of::<u64>(), MADV_WIPEONFORK) };
        own.store(1, Relaxed);
        taken.store(1, Relaxed);
        Some(Self { own, taken })
    }

    /// The addresses of its words, each on a page of its own.
    pub fn words(&self) -> [core::ops::Range<usize>; 2] {
        [self.own, self.taken].map(|word| word.as_ptr().addr()..word.as_ptr().addr() + size_of::<u64>())
    }

    /// This process's number, which a child takes when it first asks.
    pub fn number(&self) -> u64 {
        if self.own.load(Relaxed) == 0 {
            // Of two threads that race here, one wastes a number.
            let _ = self.own.compare_exchange(0, self.taken.fetch_add(1, Relaxed).wrapping_add(1), Relaxed, Relaxed);
        }
        self.own.load(Relaxed).wrapping_sub(1)
    }
}
