//! Whose `malloc` and `free` the process has. A program may bring its own, and a plugin that links s2alloc gets its host's.
#![allow(unsafe_code)]

use core::sync::atomic::{AtomicU8, Ordering::Relaxed};

use s2alloc_inspect::image;
use s2alloc_linux::resolved;

const UNKNOWN: u8 = 0;
const OURS: u8 = 1;
const FOREIGN: u8 = 2;
static HEAP: AtomicU8 = AtomicU8::new(UNKNOWN);

/// Whether they have been found to be ours.
#[inline(always)]
pub fn is_known_ours() -> bool {
    HEAP.load(Relaxed) == OURS
}

/// Whether they are ours.
#[inline(always)]
pub fn is_ours() -> bool {
    #[cold]
    fn find_out() -> bool {
        if HEAP.load(Relaxed) == UNKNOWN {
            let calls = [
                (c"malloc", resolved!("malloc")),
                (c"free", resolved!("free")),
                (c"aligned_alloc", resolved!("aligned_alloc")),
            ];
            let is_ours = calls.into_iter().all(|(name, resolved)| image::leads_to(name, resolved));
            HEAP.store(if is_ours { OURS } else { FOREIGN }, Relaxed);
        }
        is_known_ours()
    }
    is_known_ours() || find_out()
}

/// Calls the process's `free`.
///
/// # Safety
/// As in C.
pub unsafe fn free(pointer: usize) {
    // SAFETY: this is the type of `free`, and the caller gives the block up.
    unsafe { core::mem::transmute::<usize, unsafe extern "C" fn(usize)>(resolved!("free"))(pointer) }
}
