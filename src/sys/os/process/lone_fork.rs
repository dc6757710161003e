//! A process with one thread may fork in a signal handler, beneath which that thread can be anywhere in the allocator.

use core::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use s2alloc_linux::process::{has_one_thread, thread_pointer};

/// The thread whose latest fork was made while the process had no other.
static LONE_FORKER: AtomicUsize = AtomicUsize::new(0);
static HAS_INTERRUPTED: AtomicBool = AtomicBool::new(false);

/// The thread that is in [`finds_locks_free`].
static PROBER: AtomicUsize = AtomicUsize::new(0);
static PROBE_FAILED: AtomicBool = AtomicBool::new(false);

/// Runs `freeze`, in which no lock is waited for, and answers whether each was free. A signal handler so learns that its own
/// thread holds none.
pub fn finds_locks_free(freeze: impl FnOnce()) -> bool {
    if PROBER.compare_exchange(0, thread_pointer(), Relaxed, Relaxed).is_err() {
        return false;
    }
    freeze();
    let are_free = !PROBE_FAILED.swap(false, Relaxed);
    PROBER.store(0, Relaxed);
    are_free
}

/// Settles whether this thread is alone, for all of a fork's steps.
pub(super) fn begin_fork() {
    let (before, after) = if has_one_thread() { (0, thread_pointer()) } else { (thread_pointer(), 0) };
    let _ = LONE_FORKER.compare_exchange(before, after, Relaxed, Relaxed);
    HAS_INTERRUPTED.store(false, Relaxed);
}

/// Makes this thread wait for the locks that it freezes outside a fork, though it was alone at its last one.
pub fn forget_lone_fork() {
    if !has_one_thread() {
        let _ = LONE_FORKER.compare_exchange(thread_pointer(), 0, Relaxed, Relaxed);
    }
}

pub(super) fn is_forking_alone() -> bool {
    LONE_FORKER.load(Relaxed) == thread_pointer()
}

/// For a fork that finds a lock taken: whether that can only be by this thread's own call, which it has interrupted.
pub fn note_interruption() -> bool {
    if PROBER.load(Relaxed) == thread_pointer() {
        PROBE_FAILED.store(true, Relaxed);
        return true;
    }
    is_forking_alone().then(|| HAS_INTERRUPTED.store(true, Relaxed)).is_some()
}

/// Whether this fork has noted that.
pub fn has_interrupted() -> bool {
    HAS_INTERRUPTED.load(Relaxed)
}
