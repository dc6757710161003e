//! What becomes of a signal that a thread has brought on itself. This runs in its handler.

use s2alloc_inspect::{Observer, Trap, Verdict};

use super::faults::{PROCESS, abort_if_doomed, aborts, call, is_aborting};
use super::hooks::BlockHooks;
use super::sample::is_guarded;
use super::{report_hook, trace};
use crate::options::Key;
use crate::report::{Detail, Entry, Fault, Kind};
use crate::sys::atomic::{AtomicUsize, Relaxed};
use crate::sys::page_size;

/// So many guards among small blocks may be opened for a read. A runaway would go on to the next, so there is a limit.
const MOST_OPENED: usize = 16;

/// It reports a bad access to the heap; or with `crashes=on`, anything else that is about to end the process.
pub const OBSERVER: Observer = Observer { is_concerned, explain, see_hit };

fn is_concerned(trap: &Trap) -> bool {
    PROCESS.get().is_some_and(|hooks| bad_address(hooks, trap).is_some() || is_crash(hooks, trap))
}

/// A watchpoint has been hit by the instruction before `pc`. Code that is not the system's holds none of the heap's locks,
/// and so may wait for the loader's.
fn see_hit(pc: usize) {
    if let Some(hooks) = PROCESS.get().filter(|_| !trace::is_known_system_code(pc) && trace::is_programs_code(pc)) {
        hooks.watches.end_hit(hooks.heap, &hooks.excuses);
        abort_if_doomed();
    }
}

fn is_crash(hooks: &BlockHooks, trap: &Trap) -> bool {
    let is_own_abort = trap.signal == libc::SIGABRT && is_aborting();
    trap.is_fatal && !is_own_abort && hooks.heap.common.options.is_on(Key::Crashes)
}

/// The address of a bad access that is to be reported.
fn bad_address(hooks: &BlockHooks, trap: &Trap) -> Option<usize> {
    let options = hooks.heap.common.options;
    let address = trap.address.filter(|_| trap.signal == libc::SIGSEGV)?;
    // A program with a handler of its own may be probing memory on purpose, so unless asked we speak only of samples.
    let is_wanted = trap.is_fatal
        || options.is_on(Key::Trace)
        || !aborts(options)
        || hooks.heap.large.index.find(address).is_some_and(is_guarded);
    (is_wanted && trace::is_bad(hooks.heap, address)).then_some(address)
}

fn explain(trap: &Trap) -> Verdict {
    let Some(hooks) = PROCESS.get() else { return Verdict::Foreign };
    let common = hooks.heap.common;
    if let Some(address) = bad_address(hooks, trap) {
        let fault = trace::bad_access(hooks.heap, address, trap.is_write);
        let goes_on = !aborts(common.options) && can_go_on(hooks, &fault);
        // A copy or a compiled check may have reported this very access, and a loop goes on into the next page.
        if !(goes_on && fault.block.is_some_and(|block| hooks.excuses.has(block.address))) {
            common.report(fault, call(common.options, Entry::Access));
        }
        if goes_on {
            report_hook::leave_to_anyone();
        } else {
            report_hook::deliver(true);
        }
        return if goes_on { Verdict::Excused } else { Verdict::Reported };
    }
    if !is_crash(hooks, trap) {
        return Verdict::Foreign;
    }
    let detail =
        Detail::Signal { number: trap.signal, has_address: trap.address.is_some(), is_on_stack: trap.is_on_stack };
    let fault = Fault::new(Kind::Crash, trap.address.unwrap_or(0), None).with(detail);
    common.report(fault, call(common.options, Entry::Signal));
    report_hook::deliver(true);
    Verdict::Reported
}

/// Whether the page that was touched may be opened: only close to a block, so that a runaway is still stopped. Among small
/// blocks a write would go on into other blocks.
fn can_go_on(hooks: &BlockHooks, fault: &Fault) -> bool {
    static OPENED: AtomicUsize = AtomicUsize::new(0);
    let page = page_size();
    let is_near = fault.block.is_some_and(|block| {
        let near =
            block.address / page * page - page / 2..(block.address + block.size).next_multiple_of(page) + page / 2;
        near.contains(&fault.address)
    });
    let is_read = matches!(fault.detail, Detail::Touched { is_write: Some(false), .. });
    is_near
        && (hooks.heap.large.index.find(fault.address).is_some()
            || is_read && OPENED.fetch_add(1, Relaxed) < MOST_OPENED)
}
