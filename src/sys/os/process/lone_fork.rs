//! A process with one thread may fork in a signal handler, beneath which that thread can be anywhere in the allocator.

use core::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use s2alloc_linux::process::{has_one_thread, thread_pointer};

/// The thread whose latest fork was made while the process had no other.
static LONE_FORKER: AtomicUsize = AtomicUsize::new(0);
static HAS_INTERRUPTED: AtomicBool = AtomicBool::new(false);

/// Settles whether this thread is alone, for all of a fork's steps.
pub(super) fn begin_fork() {
    let (before, after) = if has_one_thread() { (0, thread_pointer()) } else { (thread_pointer(), 0) };
    let _ = LONE_FORKER.compare_exchange(before, after, Relaxed, Relaxed);
    HAS_INTERRUPTED.store(false, Relaxed);
}

pub(super) fn is_forking_alone() -> bool {
    LONE_FORKER.load(Relaxed) == thread_pointer()
}

/// For a fork that finds a lock taken: whether that can only be by this thread's own call, which it has interrupted.
pub fn note_interruption() -> bool {
    is_forking_alone().then(|| HAS_INTERRUPTED.store(true, Relaxed)).is_some()
}

/// Whether this fork has noted that.
pub fn has_interrupted() -> bool {
    HAS_INTERRUPTED.load(Relaxed)
}
