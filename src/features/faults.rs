//! What follows a fault: its report, and then the end of the process.

use s2alloc_inspect::wait::{self, MILLISECOND};

use super::hooks::BlockHooks;
use super::{report_hook, stats, trace};
use crate::options::{Key, OnError, Options};
use crate::report::{self, Call, Entry, Fault, Kind, Sent};
use crate::sys::atomic::{AtomicBool, AtomicUsize, Relaxed};
use crate::sys::{Link, process};

/// The process's heap and its features, for those that are not reached through a call of the allocator.
pub(super) static PROCESS: Link<BlockHooks> = Link::new();

/// A thread that has reported a fault, and will abort once it holds no lock: the program's handler
/// of SIGABRT may allocate.
static DOOMED: AtomicUsize = AtomicUsize::new(0);

static IS_ABORTING: AtomicBool = AtomicBool::new(false);

/// Whether a fault ends the process.
pub fn aborts(options: &Options) -> bool {
    options.get(Key::OnError) == OnError::Abort as usize
}

/// Where the process's heap sends its faults.
pub fn reporter(fault: &Fault, call: Call) {
    let Some(hooks) = PROCESS.get().filter(|hooks| !hooks.excuses.cover(fault)) else { return };
    let (options, me) = (&hooks.heap.common.options, process::thread_id());
    // Whether a hit of a watchpoint is a fault depends on its instruction, which `s2alloc check` reads.
    let is_judged_first = call.entry == Entry::Watchpoint && aborts(options);
    if is_judged_first && !send(hooks, fault, call, true).counts {
        return;
    }
    // Whoever asks for a check gets the count, and a signal takes its own course.
    let goes_on = matches!(call.entry, Entry::Verify | Entry::Signal) || fault.kind == Kind::BadAccess;
    let earlier =
        if aborts(options) && !goes_on { DOOMED.compare_exchange(0, me, Relaxed, Relaxed).err() } else { None };
    let is_kept = !is_judged_first
        && (earlier != Some(me) || report_hook::is_in_hook())
        && send(hooks, fault, call, false).is_kept;
    // A thread whose report waits for the hook will wait for the first thread's abort.
    if earlier.is_some_and(|other| other != me) && !is_kept {
        abort();
    }
}

/// What has become of a report.
struct Outcome {
    counts: bool,
    /// Whether it waits for the program's hook.
    is_kept: bool,
}

/// Reports a leak, which harms nothing. Answers whether it counts, as it does unless the caller `asks` and it is suppressed.
pub fn report_leak(fault: &Fault, asks: bool) -> bool {
    PROCESS.get().is_some_and(|hooks| send(hooks, fault, Entry::Leaks.into(), asks).counts)
}

fn send(hooks: &BlockHooks, fault: &Fault, call: Call, asks: bool) -> Outcome {
    let options = hooks.heap.common.options;
    stats::count_fault(fault.kind);
    let location = fault.block.and_then(|block| hooks.heap.locate(block.address));
    let known = location.map(|location| hooks.stacks.of(location)).unwrap_or_default();
    let written = location.filter(|_| fault.kind == Kind::Overflow).map(|location| hooks.watches.writer(location));
    let noticed = Some(call.stack).filter(|_| call.entry != Entry::Leaks);
    let stacks = trace::FaultStacks::new(known, written.unwrap_or_default(), noticed, options.get(Key::StackDepth));
    let is_fatal =
        call.entry == Entry::Signal || aborts(options) && ![Entry::Verify, Entry::Leaks].contains(&call.entry);
    let mut is_kept = false;
    let mut keep = |sent: Sent| is_kept = report_hook::keep(fault, sent, &stacks, is_fatal);
    let counts = report::fault(options, fault, call.entry, &stacks, asks, &mut keep);
    Outcome { counts, is_kept }
}

/// Ends the process for a fault that has been reported.
pub fn abort() -> ! {
    IS_ABORTING.store(true, Relaxed);
    process::abort()
}

/// Whether [`abort`] has been called. Its signal is no crash, and a report of it would take the fault's place in the core dump.
pub fn is_aborting() -> bool {
    IS_ABORTING.load(Relaxed)
}

/// The call that is being served, with its stack if `trace` is on.
#[inline]
pub fn call(options: &Options, entry: Entry) -> Call {
    if options.is_on(Key::Trace) { Call { entry, stack: trace::capture() } } else { entry.into() }
}

/// Runs the program's hook on this thread's reports, and ends the process if one calls for that. No lock may be held.
#[inline]
pub fn abort_if_doomed() {
    #[cold]
    fn slowly() {
        if report_hook::is_in_hook() {
            return;
        }
        let had_fatal = report_hook::deliver(false);
        if DOOMED.compare_exchange(process::thread_id(), 0, Relaxed, Relaxed).is_ok() {
            abort();
        }
        if had_fatal {
            await_abort();
            abort();
        }
    }
    if DOOMED.load(Relaxed) != 0 || report_hook::is_due() {
        slowly();
    }
}

/// If another thread is to abort the process once the program's hook has run, waits for that, or does it in the end.
pub fn await_abort() {
    /// The milliseconds that the hook and the source lines may take.
    const PATIENCE: usize = 90_000;
    let is_doomed = || ![0, process::thread_id()].contains(&DOOMED.load(Relaxed));
    if is_doomed() {
        (0..PATIENCE).take_while(|_| is_doomed()).for_each(|_| wait::sleep(MILLISECOND));
        abort();
    }
}

/// In the child of a fork, a new thread may get the ID of one that was about to abort the parent.
pub fn forget_doom_of_others() {
    report_hook::forget_other_threads();
    if DOOMED.load(Relaxed) != process::thread_id() {
        DOOMED.store(0, Relaxed);
    }
}
