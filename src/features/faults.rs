//! What follows a fault: its report, and then the end of the process.

use super::hooks::BlockHooks;
use super::{stats, trace};
use crate::options::{Key, OnError, Options};
use crate::report::{self, Call, Entry, Fault, Kind};
use crate::sys::atomic::{AtomicUsize, Relaxed};
use crate::sys::{Link, process};

/// The process's heap and its features, for those that are not reached through a call of the allocator.
pub(super) static PROCESS: Link<BlockHooks> = Link::new();

/// A thread that has reported a fault, and will abort once it holds no lock: the program's handler
/// of SIGABRT may allocate.
static DOOMED: AtomicUsize = AtomicUsize::new(0);

/// Whether a fault ends the process.
pub fn aborts(options: &Options) -> bool {
    options.get(Key::OnError) == OnError::Abort as usize
}

/// Where the process's heap sends its faults.
pub fn reporter(fault: &Fault, call: Call) {
    let Some(hooks) = PROCESS.get().filter(|hooks| !hooks.excuses.cover(fault)) else { return };
    let (options, me) = (&hooks.heap.common.options, process::thread_id());
    stats::count_fault(fault.kind);
    // Whoever asks for a check gets the count, a leak harms nothing, and a signal takes its own course.
    let goes_on = matches!(call.entry, Entry::Verify | Entry::Leaks | Entry::Signal) || fault.kind == Kind::BadAccess;
    let earlier =
        if aborts(options) && !goes_on { DOOMED.compare_exchange(0, me, Relaxed, Relaxed).err() } else { None };
    if earlier != Some(me) {
        let location = fault.block.and_then(|block| hooks.heap.locate(block.address));
        let known = location.map(|location| hooks.stacks.of(location)).unwrap_or_default();
        let written = location.filter(|_| fault.kind == Kind::Overflow).map(|location| hooks.watches.writer(location));
        let noticed = Some(call.stack).filter(|_| call.entry != Entry::Leaks);
        report::fault(
            options,
            fault,
            call.entry,
            &trace::FaultStacks::new(known, written.unwrap_or_default(), noticed),
        );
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
