//! The heap's life in the process: loading, the first call and exit.

use core::ops::Range;

use s2alloc_inspect::{BareJobs, after_destructors, is_in_dlclose};

use super::current::{CURRENT, current};
use super::general::Allocator;
use super::naming::resume_early_name;
use super::{calls, end, fork};
use crate::features::faults::reporter;
use crate::features::profile::at_end;
use crate::features::{self, settle, unload};
use crate::options::Options;
use crate::report;
use crate::sys::{Lock, MacKey, local, process};

pub(super) static STARTING: Lock<()> = Lock::new(());

/// Runs when the code is loaded, though calls may come earlier. The `entrances` are the API's own functions that a stack starts after.
pub fn load(jobs: BareJobs, has_libcs_symbols: bool, entrances: impl Iterator<Item = usize>) {
    features::trace::note_entrances(calls::entrances().into_iter().chain(entrances));
    MacKey::of_process();
    local::open();
    features::life::load(jobs);
    if !has_libcs_symbols {
        report::suspect_deepbind();
    }
    fork::register_own_handlers();
}

/// Runs before [`unload`]. In `dlclose`, it waits for threads that libc has sent into this code.
pub extern "C" fn close() {
    // `libs2alloc.so` is never unloaded, and only glibc unloads anything.
    if cfg!(all(target_env = "gnu", not(feature = "static-tls"))) && is_in_dlclose() {
        local::close();
        process::close_callbacks();
    }
}

/// Runs at exit or `dlclose`, though calls may come later.
pub fn unload() {
    if !current().is_some_and(|allocator| {
        (report::speaks_at_exit(allocator.options()) || at_end::is_wanted()) && after_destructors(end::at_exit)
    }) {
        end::at_exit();
    }
}

/// Gives the heap up for good. The answer is its free memory that is still mapped, which nothing will use again.
pub fn abandon() -> impl Iterator<Item = Range<usize>> {
    let allocator = current();
    CURRENT.set(None);
    local::leave();
    features::life::abandon();
    unload::dismantle(allocator.map(|allocator| allocator.heap))
}

/// The allocator, which the first call makes with its `options` and those in the environment.
#[inline]
pub fn start(options: &Options) -> Option<&'static Allocator> {
    current().or_else(|| make(options))
}

#[cold]
#[inline(never)]
fn make(options: &Options) -> Option<&'static Allocator> {
    let starting = STARTING.lock();
    if current().is_some() || unload::is_done() {
        return current();
    }
    let key = MacKey::of_process()?;
    local::open();
    let options = settle::options(options)?;
    let made = Allocator::new(options, key, reporter)?;
    features::life::prepare(&made.hooks);
    CURRENT.set(Some(made));
    drop(starting);
    features::life::start(options, end::at_once);
    resume_early_name();
    Some(made)
}
