//! The heap's life in the process: loading, the first call, `fork` and exit.

use core::ops::Range;

use s2alloc_inspect::{BareJobs, after_destructors, image, is_in_dlclose};

use super::current::{CURRENT, current};
use super::general::Allocator;
use super::naming::resume_early_name;
use super::queries::verify;
use super::serve::with_this_thread;
use crate::features::faults::{abort_if_doomed, aborts, forget_doom_of_others, reporter};
use crate::features::{self, leaks, settle, stats, sweep, trace, unload};
use crate::options::{Key, Options};
use crate::report::{self, Entry};
use crate::sys::process::{self, ForkHandler, ForkStep};
use crate::sys::{Lock, MacKey, ThreadCell, local, meta};

static STARTING: Lock<()> = Lock::new(());
/// Held while a fork handler is being registered, which may allocate under a lock that `fork` needs.
static REGISTERING: Lock<()> = Lock::new(());

/// Runs when the code is loaded, though calls may come earlier. The fork handlers are registered from
/// here because `pthread_atfork` calls `malloc` under its own lock.
pub fn load(jobs: BareJobs) {
    MacKey::of_process();
    local::open();
    features::life::load(jobs);
    let between_forks = |register: &mut dyn FnMut()| {
        let _registering = REGISTERING.lock();
        register();
    };
    if !image::take_over_libc(between_forks) {
        report::suspect_deepbind();
    }
    process::at_fork::<Forks>();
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
    if !current().is_some_and(|allocator| report::speaks_at_exit(allocator.options()) && after_destructors(end)) {
        end();
    }
}

fn end() {
    if let Some(allocator) = current() {
        let options = allocator.options();
        allocator.hooks.end_watches();
        let faults = if options.is_on(Key::Verify) { verify() } else { 0 };
        if options.is_on(Key::Stats) {
            stats::describe(allocator.heap, |line| report::note(options, line));
        }
        features::life::stop(options);
        if options.is_on(Key::Leaks) {
            leaks::report(&allocator.hooks, || allocator.freeze(), || allocator.thaw(false));
        }
        report::finish(options);
        if faults != 0 && aborts(options) {
            process::abort();
        }
    }
    local::close();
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
    features::life::start(options);
    resume_early_name();
    Some(made)
}

struct Forks;

impl ForkHandler for Forks {
    fn step(step: ForkStep) {
        if step == ForkStep::Prepare {
            REGISTERING.freeze();
            STARTING.freeze();
            sweep::freeze();
            current().inspect(|allocator| allocator.freeze());
            trace::freeze();
            report::freeze();
            return meta::freeze();
        }
        let in_child = step == ForkStep::Child;
        meta::thaw();
        report::thaw(in_child);
        trace::thaw(in_child);
        // Beneath a signal handler there may be a call half done. Such a child is treated as one of `_Fork` is.
        let parts = in_child && !process::has_interrupted() && !local::cell().is_some_and(ThreadCell::is_busy);
        current().inspect(|allocator| allocator.thaw(parts));
        sweep::thaw(in_child);
        STARTING.thaw();
        REGISTERING.thaw();
        if let Some(allocator) = current().filter(|_| parts) {
            forget_doom_of_others();
            with_this_thread(allocator, |own| allocator.part_from_parent(local::cell(), own, Entry::Malloc.into()));
            abort_if_doomed();
        }
    }
}
