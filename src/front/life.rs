//! The heap's life in the process: loading, the first call, `fork` and exit.

use super::{HEAP, aborts, aside, call, forget_doom_of_others, heap, print_stats, reporter, verify};
use crate::api::{LOCAL, bare_jobs, reclaim};
use crate::features::{sweep, trace};
use crate::heap::Heap;
use crate::options::{self, Key, Options};
use crate::report::{self, Entry};
use crate::sys::process::{self, ForkHandler, ForkStep};
use crate::sys::{Lock, MacKey, meta};

static STARTING: Lock<()> = Lock::new(());

/// Runs when the code is loaded, though calls may come earlier. The fork handlers are registered from
/// here because `pthread_atfork` calls `malloc` under its own lock.
pub extern "C" fn load() {
    MacKey::of_process();
    LOCAL.open();
    process::at_fork::<Forks>();
}

/// Runs at exit or `dlclose`, though calls may come later.
pub extern "C" fn unload() {
    if let Some(heap) = heap() {
        let faults = if heap.options.is_on(Key::Verify) { verify() } else { 0 };
        if heap.options.is_on(Key::Stats) {
            print_stats(heap);
        }
        report::finish(&heap.options);
        if faults != 0 && aborts(heap) {
            process::abort();
        }
        if heap.has_sweep {
            sweep::stop();
        }
        if heap.options.is_on(Key::Trace) {
            trace::stop();
        }
    }
    LOCAL.close();
}

/// The heap, which the first call makes with its `options` and those in the environment.
#[inline]
pub fn start(options: &Options) -> Option<&'static Heap> {
    heap().or_else(|| make(options))
}

#[cold]
#[inline(never)]
fn make(options: &Options) -> Option<&'static Heap> {
    let starting = STARTING.lock();
    if let Some(heap) = heap() {
        return Some(heap);
    }
    let key = MacKey::of_process()?;
    LOCAL.open();
    let mut options = *options;
    if options.reads_environment() {
        process::with_variable(options::VARIABLE, |list| {
            options::apply(&mut options, list, |mistake| {
                report::note(&Options::default(), format_args!("{}: {mistake}", options::VARIABLE));
            });
        });
    }
    let made = Heap::new(&options, key, reporter, reclaim())?;
    if made.has_sweep {
        sweep::start(bare_jobs());
    }
    HEAP.set(Some(made));
    drop(starting);
    if options.is_on(Key::Trace) {
        trace::start(|address| heap().is_some_and(|heap| heap.explain(address, || call(heap, Entry::Access))));
    }
    aside::resume_early_name();
    Some(made)
}

struct Forks;

impl ForkHandler for Forks {
    fn step(step: ForkStep) {
        if step == ForkStep::Prepare {
            STARTING.freeze();
            sweep::freeze();
            heap().inspect(|heap| heap.freeze());
            trace::freeze();
            report::freeze();
            meta::freeze();
        } else {
            let in_child = step == ForkStep::Child;
            if in_child {
                forget_doom_of_others();
            }
            meta::thaw();
            report::thaw(in_child);
            trace::thaw(in_child);
            heap().inspect(|heap| LOCAL.with(|cache| heap.thaw(cache, in_child)));
            sweep::thaw(in_child);
            STARTING.thaw();
        }
    }
}
