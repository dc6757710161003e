//! The size of a page, which is read at run time.

use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::sys::hooks::Hook;
use crate::sys::process;

/// The size of a page in bytes: a power of two, 4096 at least.
#[inline]
pub fn page_size() -> usize {
    static SIZE: AtomicUsize = AtomicUsize::new(0);
    #[cold]
    fn ask() -> usize {
        process::facts();
        let forced = Hook::Page.value().unwrap_or(0);
        let size = s2alloc_linux::process::kernel_page().max(forced).next_power_of_two();
        SIZE.store(size, Relaxed);
        size
    }
    match SIZE.load(Relaxed) {
        0 => ask(),
        size => size,
    }
}
