//! What the features do when the process's heap starts and stops.

use s2alloc_inspect::{BareJobs, identity, image};

use super::faults::PROCESS;
use super::hooks::BlockHooks;
use super::{ids, leaks, notes, stats, sweep, trace, traps};
use crate::options::{Key, Options};
use crate::report;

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
    hooks.profile.iter().for_each(|profile| profile.publish());
    PROCESS.set(Some(hooks));
}

/// Runs next, and may allocate.
pub fn start(options: &Options) {
    notes::at_start(options);
    if report::takes_care(options) {
        image::watch_for_sandbox();
    }
    let keys = [Key::OnError, Key::Trace, Key::Sample, Key::GuardBudget, Key::Crashes];
    let watches = keys.into_iter().any(|key| options.is_on(key));
    if watches || options.is_on(Key::HeapProfile) {
        identity::note();
        trace::start(options, watches.then_some(traps::OBSERVER));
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
    report::stop();
    ids::forget_hints();
}
