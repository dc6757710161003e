//! What is checked and said when the process ends, however it does; and the search for leaks on demand.

use s2alloc_inspect::wait::{self, MILLISECOND};

use super::current::current;
use super::general::Allocator;
use super::queries::verify;
use crate::features::faults::{abort, aborts, await_abort};
use crate::features::leaks::{self, Moment};
use crate::features::profile::at_end;
use crate::features::{self, report_hook, stats, sweep};
use crate::options::Key;
use crate::report::{self, coverage};
use crate::sys::atomic::{AtomicBool, Relaxed};
use crate::sys::{local, meta, process};

/// How often to try for the heap's locks, a millisecond apart, before taking them to be this thread's own.
const TRIES: usize = 20;

/// Whether the search for leaks that stands for the process's last has been made.
static HAS_SEARCHED: AtomicBool = AtomicBool::new(false);

/// Runs at exit or `dlclose`, though calls may come later.
pub fn at_exit() {
    if let Some(allocator) = current() {
        let options = allocator.options();
        await_abort();
        let faults = check_heap(allocator);
        if options.is_on(Key::Stats) {
            stats::describe(allocator.heap, |line| report::note(options, line));
        }
        features::life::stop(options);
        search_for_last(allocator, Moment::Exit);
        report_hook::deliver(faults != 0 && aborts(options));
        at_end::write(&allocator.hooks.profile);
        report::finish(options);
        if faults != 0 && aborts(options) {
            abort();
        }
    }
    local::close();
}

/// Runs at `_exit`, and at a signal that stops the process. Answers false if it has interrupted the allocator.
pub fn at_once(stack: usize) -> bool {
    let Some(allocator) = current() else { return true };
    let mut tries = (0..TRIES).inspect(|&tried| wait::sleep(tried.min(1) * MILLISECOND));
    if !tries.any(|_| holds_no_lock(allocator)) {
        return false;
    }
    await_abort();
    check_heap(allocator);
    if allocator.options().is_on(Key::Sweep) {
        sweep::stop();
    }
    // Such a child mostly ends at once. What its parent's other threads had in registers and under keys would seem lost.
    if !leaks::has_lost_threads() {
        search_for_last(allocator, Moment::Cut(stack));
    }
    report_hook::deliver(true);
    at_end::write(&allocator.hooks.profile);
    report::finish(allocator.options());
    true
}

fn holds_no_lock(allocator: &Allocator) -> bool {
    let are_free = process::finds_locks_free(|| {
        leaks::freeze();
        sweep::freeze();
        allocator.freeze();
        report::freeze();
        meta::freeze();
    });
    meta::thaw();
    report::thaw(false);
    allocator.thaw(false);
    sweep::thaw(false);
    leaks::thaw(false);
    are_free
}

fn check_heap(allocator: &Allocator) -> usize {
    allocator.hooks.end_watches();
    if allocator.options().is_on(Key::Verify) { verify() } else { 0 }
}

fn search(allocator: &'static Allocator, moment: Moment) -> Option<bool> {
    allocator.options().is_on(Key::Leaks).then_some(())?;
    // A sweep and a search would each wait to stop the other's thread.
    allocator.parked.iter().filter(|_| moment == Moment::Asked).for_each(|parked| _ = sweep::run(parked));
    let freeze = || {
        process::forget_lone_fork();
        sweep::freeze();
        allocator.freeze();
    };
    leaks::report(&allocator.hooks, moment, freeze, || {
        allocator.thaw(false);
        sweep::thaw(false);
    })
}

fn search_for_last(allocator: &'static Allocator, moment: Moment) {
    if HAS_SEARCHED.load(Relaxed) || search(allocator, moment).is_some() {
        coverage::note_search();
    }
}

/// With `leaks=on`, reports those that no earlier search has, and answers whether any count. If it `is_last`, there is no
/// search at the end.
pub fn find_leaks(is_last: bool) -> bool {
    let found = current().and_then(|allocator| search(allocator, Moment::Asked));
    HAS_SEARCHED.fetch_or(is_last && found.is_some(), Relaxed);
    report_hook::deliver(false);
    found == Some(true)
}
