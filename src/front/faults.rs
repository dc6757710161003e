//! What follows a fault: its report, and then the end of the process.

use super::current::current;
use crate::features::{stats, trace};
use crate::options::{Key, OnError, Options};
use crate::report::{self, Call, Entry, Fault, Kind};
use crate::sys::atomic::{AtomicUsize, Relaxed};
use crate::sys::process;

/// A thread that has reported a fault, and will abort once it holds no lock: the program's handler
/// of SIGABRT may allocate.
static DOOMED: AtomicUsize = AtomicUsize::new(0);

/// Whether a fault ends the process.
pub fn aborts(options: &Options) -> bool {
    options.get(Key::OnError) == OnError::Abort as usize
}

/// Where the process's heap sends its faults.
pub fn reporter(fault: &Fault, call: Call) {
    let Some(allocator) = current() else { return };
    stats::count_fault(fault.kind);
    let me = process::thread_id();
    // Whoever asks for a check gets the count, and a bad access ends in SIGSEGV by itself.
    let fatal = aborts(allocator.options()) && call.entry != Entry::Verify && fault.kind != Kind::BadAccess;
    let earlier = if fatal { DOOMED.compare_exchange(0, me, Relaxed, Relaxed).err() } else { None };
    if earlier != Some(me) {
        let block = fault.block.map(|block| {
            allocator.heap.locate(block.address).map_or(block, |at| allocator.hooks.stacks.describe(at, block))
        });
        report::fault(allocator.options(), &Fault { block, ..*fault }, call, trace::frames);
    }
    if earlier.is_some_and(|other| other != me) {
        process::abort();
    }
}

/// The call that is being served, with its stack if `trace` is on.
#[inline]
pub fn call(options: &Options, entry: Entry) -> Call {
    if options.is_on(Key::Trace) { Call { entry, stack: trace::capture() } } else { entry.into() }
}

/// Ends the process if this thread has reported a fault. No lock may be held.
#[inline]
pub fn abort_if_doomed() {
    if DOOMED.load(Relaxed) == process::thread_id() {
        DOOMED.store(0, Relaxed);
        process::abort();
    }
}

/// In the child of a fork, a new thread may get the ID of one that was about to abort the parent.
pub fn forget_doom_of_others() {
    if DOOMED.load(Relaxed) != process::thread_id() {
        DOOMED.store(0, Relaxed);
    }
}
