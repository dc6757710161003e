//! What becomes of a signal that a thread has brought on itself. This runs in its handler.

use s2alloc_inspect::{Trap, Verdict};

use super::faults::{PROCESS, aborts, call};
use super::hooks::BlockHooks;
use super::sample::is_guarded;
use super::trace;
use crate::options::Key;
use crate::report::{Detail, Entry, Fault, Kind};
use crate::sys::page_size;

/// Reports a bad access to the heap; or with `crashes=on`, anything else that is about to end the process.
pub fn explain(trap: &Trap) -> Verdict {
    let Some(hooks) = PROCESS.get() else { return Verdict::Foreign };
    let common = hooks.heap.common;
    // A program with a handler of its own may be probing memory on purpose, so unless asked we speak only of samples.
    let is_wanted = |&address: &usize| {
        trap.is_fatal
            || common.options.is_on(Key::Trace)
            || hooks.heap.large.index.find(address).is_some_and(is_guarded)
    };
    let address = trap.address.filter(|_| trap.signal == libc::SIGSEGV).filter(is_wanted);
    if let Some(fault) = address.and_then(|address| trace::bad_access(hooks.heap, address, trap.is_write)) {
        let goes_on = !aborts(common.options) && can_go_on(hooks, &fault);
        // A copy or a compiled check may have reported this very access, and a loop goes on into the next page.
        if !(goes_on && fault.block.is_some_and(|block| hooks.excuses.has(block.address))) {
            common.report(fault, call(common.options, Entry::Access));
        }
        return if goes_on { Verdict::Excused } else { Verdict::Reported };
    }
    if !(trap.is_fatal && common.options.is_on(Key::Crashes)) {
        return Verdict::Foreign;
    }
    let detail =
        Detail::Signal { number: trap.signal, has_address: trap.address.is_some(), is_on_stack: trap.is_on_stack };
    let fault = Fault::new(Kind::Crash, trap.address.unwrap_or(0), None).with(detail);
    common.report(fault, call(common.options, Entry::Signal));
    Verdict::Reported
}

/// Whether the page that was touched may be opened. That is for blocks that would not have faulted but for being guarded,
/// or under `s2alloc check` for any large one; and only close by, so that a runaway is still stopped.
fn can_go_on(hooks: &BlockHooks, fault: &Fault) -> bool {
    hooks.heap.large.index.find(fault.address).is_some_and(|large| {
        let (block, page) = (large.block(), page_size());
        let near =
            block.address / page * page - page / 2..(block.address + block.size).next_multiple_of(page) + page / 2;
        (is_guarded(large) || hooks.heap.common.options.is_on(Key::GuardBudget)) && near.contains(&fault.address)
    })
}
