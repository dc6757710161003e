//! libc calls this code unasked, when a thread forks or ends. `dlclose` must wait for those calls.

use core::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering::SeqCst};

use rustix::thread::futex::{self, Timespec};
use s2alloc_linux::process::{has_one_thread, thread_pointer};

static IS_CLOSING: AtomicBool = AtomicBool::new(false);
static RUNNING: AtomicU32 = AtomicU32::new(0);
/// The thread that has prepared a fork, and has yet to finish it.
static FORKER: AtomicUsize = AtomicUsize::new(0);

/// What is done around `fork`.
pub trait ForkHandler {
    /// Waits for other threads to leave those of libc's functions that allocate under a lock which `fork` takes. It comes
    /// before all else.
    fn exclude_libc();
    /// Does one step.
    fn step(step: ForkStep);
}

/// A step of `fork`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ForkStep {
    /// Before it.
    Prepare,
    /// After it, in the parent.
    Parent,
    /// After it, in the child.
    Child,
}

/// Whether this code is being unloaded.
pub fn is_closing() -> bool {
    IS_CLOSING.load(SeqCst)
}

fn enter() -> bool {
    RUNNING.fetch_add(1, SeqCst);
    !is_closing() || leave()
}

/// Answers false.
fn leave() -> bool {
    let _ = RUNNING.fetch_update(SeqCst, SeqCst, |running| running.checked_sub(1));
    false
}

/// Does `work` for a thread that is ending, unless it is too late.
pub fn as_callback(work: impl FnOnce()) {
    if enter() {
        work();
        leave();
    }
}

/// Prepares a fork, unless it is too late.
pub(super) fn before_fork(prepare: impl FnOnce()) {
    if enter() {
        prepare();
        FORKER.store(thread_pointer(), SeqCst);
    }
}

/// Finishes a fork, if it was prepared.
pub(super) fn after_fork(in_child: bool, finish: impl FnOnce()) {
    if FORKER.compare_exchange(thread_pointer(), 0, SeqCst, SeqCst).is_ok() || !is_closing() {
        finish();
        leave();
    }
    if in_child {
        RUNNING.store(0, SeqCst);
    }
}

/// Refuses later callbacks, and waits for those that are running. The first and last instructions of each cannot be
/// counted, so their threads are given a moment.
pub fn close_callbacks() {
    IS_CLOSING.store(true, SeqCst);
    let mut is_awaited = !has_one_thread();
    while is_awaited {
        is_awaited = RUNNING.load(SeqCst) != 0;
        let _ = futex::wait(
            &AtomicU32::new(0),
            futex::Flags::PRIVATE,
            0,
            Some(&Timespec { tv_sec: 0, tv_nsec: 1_000_000 }),
        );
    }
}
