//! What the features do when the process's heap starts and stops.

use s2alloc_inspect::{BareJobs, LastWord, Scope, identity, image};

use super::faults::PROCESS;
use super::hooks::BlockHooks;
use super::profile::at_end;
use super::{ids, leaks, notes, report_hook, stats, sweep, trace, traps};
use crate::options::{Key, Options};
use crate::report::{self, coverage};

/// Runs when the code is loaded, and so before any sandbox: it learns what a report will need.
pub fn load(jobs: BareJobs) {
    identity::note();
    trace::prepare();
    sweep::start(jobs);
    leaks::allow(jobs);
}

/// Runs when the heap has been made, before any call can reach it.
pub fn prepare(hooks: &'static BlockHooks) {
    report::start(hooks.heap.common.options);
    stats::publish(hooks.heap);
    hooks.profile.publish();
    if hooks.profile.mean() != 0 {
        at_end::prepare();
    }
    report_hook::prepare();
    PROCESS.set(Some(hooks));
}

/// Runs next, and may allocate. The `last_word` is for a process that ends without its destructors.
pub fn start(options: &Options, last_word: LastWord) {
    notes::at_start(options);
    if report::takes_care(options) {
        image::watch_for_sandbox();
    }
    let keys = [Key::OnError, Key::Trace, Key::Sample, Key::GuardBudget, Key::Crashes];
    let watches = keys.into_iter().any(|key| options.is_on(key)) || at_end::is_wanted();
    if watches || options.is_on(Key::HeapProfile) {
        identity::note();
        let (crashes, is_checked) = (options.is_on(Key::Crashes), report::goes_to_check(options));
        let all_threads = crashes || options.is_on(Key::OnError) || options.is_on(Key::Trace);
        let scope = Scope {
            crashes,
            all_threads,
            last_word: (is_checked || options.is_on(Key::Leaks) || at_end::is_wanted()).then_some(last_word),
        };
        trace::start(options, watches.then_some((traps::OBSERVER, scope)));
    }
    if report::goes_to_check(options) {
        identity::note();
        identity::note_command_line();
        enter_process(options);
        // Only the library may find that the program has a `malloc` of its own.
        if !options.is_for_library {
            coverage::count_program();
        }
    }
}

/// Runs in each process: at the start, and in the child of a fork.
pub fn enter_process(options: &Options) {
    if options.is_on(Key::Leaks) {
        coverage::owe_search();
    }
}

/// Runs at exit or `dlclose`, though calls may come later.
pub fn stop(options: &Options) {
    if options.is_on(Key::Sweep) {
        sweep::stop();
    }
    trace::stop();
}

/// Lets go of all that lies in metadata, which is about to be unmapped.
pub fn abandon() {
    PROCESS.set(None);
    stats::withdraw();
    report_hook::abandon();
    report::stop();
    ids::forget_hints();
}
