//! Keeping the heap whole across `fork`.
//!
//! The forking thread holds all of the heap's locks, from its last fork handler on. glibc then takes locks of its own, and
//! a thread that holds one of those must not be waiting for the heap:
//!
//! | glibc's lock of | Its holder | So |
//! | --- | --- | --- |
//! | Fork handlers | Allocates in `pthread_atfork`, from the 49th handler on | [`register_handler`] |
//! | NSS's configuration, and `abort` | Never allocates | |
//! | `popen`'s streams, from 2.41 | Allocates in `popen` | [`run_command`] |
//! | All streams | May wait for a stream whose owner allocates | It is taken before the heap's |
//!
//! Likewise any other library's handlers must run outside ours, which are therefore registered first.

use core::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use s2alloc_inspect::image;
use s2alloc_inspect::wait::{self, MILLISECOND};

use super::current::current;
use super::life::STARTING;
use super::naming::Naming;
use super::serve::with_this_thread;
use crate::features::faults::{abort_if_doomed, forget_doom_of_others};
use crate::features::{leaks, life, sweep, trace};
use crate::report::{self, Entry};
use crate::sys::process::{self, ForkHandler, ForkStep};
use crate::sys::{Lock, ThreadCell, local, meta};

/// glibc has room for 48 handlers without allocating. A few may have been registered past us.
const FEW_HANDLERS: usize = 32;
/// The named context of glibc's list of handlers.
pub const HANDLER_LIST: u64 = u64::from_be_bytes(*b"\xffatfork\xff");
/// A thread that takes more milliseconds to register a handler is taken to be waiting for the forking thread.
const PATIENCE: usize = 250;

static REGISTERING: Lock<()> = Lock::new(());
static IN_POPEN: Lock<()> = Lock::new(());
/// Whether `fork` has been found to hold glibc's lock of handlers while they run, which keeps the two apart by itself. Before
/// 2.36 it does, unless a distribution has changed that.
static FORK_EXCLUDES_REGISTERING: AtomicBool = AtomicBool::new(false);

/// Registers the heap's handlers, unless that has been done. It is not for `malloc` to do, which `pthread_atfork` may call.
pub fn register_own_handlers() {
    static IS_DONE: AtomicBool = AtomicBool::new(false);
    if !IS_DONE.swap(true, Relaxed) {
        process::at_fork::<Forks>();
    }
}

/// Runs `register`, which adds a handler to glibc's list, after the heap's own and while no other thread is forking.
pub fn register_handler<R>(register: impl FnOnce() -> R) -> R {
    static HANDLERS: AtomicUsize = AtomicUsize::new(0);
    register_own_handlers();
    let _naming = (HANDLERS.fetch_add(1, Relaxed) >= FEW_HANDLERS).then(|| Naming::enter(HANDLER_LIST));
    let _registering = (!FORK_EXCLUDES_REGISTERING.load(Relaxed)).then(|| REGISTERING.lock());
    register()
}

/// Leaves a copy of glibc's list of handlers allocated, now that `realloc` has moved it. `fork` reads the list just after
/// unlocking it, and so may still be reading this one. Each is two thirds of the next, so all take little.
pub fn keep_old_list(pointer: usize) {
    /// They are no leaks.
    static KEPT: [AtomicUsize; 48] = [const { AtomicUsize::new(0) }; 48];
    KEPT.iter().any(|place| place.compare_exchange(0, pointer, Relaxed, Relaxed).is_ok());
}

/// Runs `popen` while no other thread is forking. Before glibc 2.29 it forks itself, and takes no lock that `fork` does.
pub fn run_command<R>(popen: impl FnOnce() -> R) -> R {
    let _in_popen = image::glibc_is_at_least([2, 29]).then(|| IN_POPEN.lock());
    popen()
}

fn stop_registering() {
    if image::glibc_is_at_least([2, 36]) {
        return REGISTERING.freeze();
    }
    for _ in 0..PATIENCE {
        if FORK_EXCLUDES_REGISTERING.load(Relaxed) || REGISTERING.try_freeze() {
            return;
        }
        wait::sleep(MILLISECOND);
    }
    FORK_EXCLUDES_REGISTERING.store(true, Relaxed);
}

struct Forks;

impl ForkHandler for Forks {
    fn exclude_libc() {
        IN_POPEN.freeze();
        stop_registering();
    }

    fn step(step: ForkStep) {
        if step == ForkStep::Prepare {
            STARTING.freeze();
            leaks::freeze();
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
        leaks::thaw(in_child);
        STARTING.thaw();
        REGISTERING.thaw();
        IN_POPEN.thaw();
        if let Some(allocator) = current().filter(|_| parts) {
            forget_doom_of_others();
            allocator.hooks.profile.enter_child();
            life::enter_process(allocator.options());
            with_this_thread(allocator, |own| allocator.part_from_parent(local::cell(), own, Entry::Malloc.into()));
            abort_if_doomed();
        }
    }
}
