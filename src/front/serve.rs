//! What surrounds each call that takes the general path: the thread's cache before it, and any sweep or abort after.

use super::current::current;
use super::general::{Allocator, ThisThread};
use super::lanes::lane_of;
use super::profiling::follow_profile;
use super::thread::ThreadState;
use crate::features::faults::abort_if_doomed;
use crate::features::sweep;
use crate::options::Key;
use crate::report::Entry;
use crate::sys::CellOwner;
use crate::sys::local::{self, AnyThread, ThreadLocal};

/// The calls after which a cache is made for a thread. Until then it costs nothing, but it takes over any that is vacant.
const QUIET_CALLS: usize = 48;

impl ThreadLocal for AnyThread {
    type Value = ThreadState;

    fn retire(owner: CellOwner<ThreadState>) {
        if let Some(allocator) = current() {
            allocator.dismiss_thread(owner, Entry::ThreadExit.into());
        }
        abort_if_doomed();
    }
}

/// Whether a thread that has made so many `calls` gets a cache. A context's memory belongs to the cache that it was
/// allocated through, so a thread that has contexts must not change caches later.
fn is_due_a_cache(allocator: &Allocator, calls: usize) -> bool {
    calls >= QUIET_CALLS || allocator.threads.has_vacancy() || allocator.options().is_on(Key::Contexts)
}

/// Gives this thread a cache.
#[cold]
pub fn take_cache(allocator: &'static Allocator) {
    if let Some(owner) = allocator.admit_thread() {
        local::install(owner);
        local::change_lane(lane_of(&allocator.hooks, false));
    }
}

/// Lends `work` the thread's state, once any other thread has done with it. There is none for a thread that has no
/// cache, or for a signal handler that has interrupted a call.
#[inline]
pub fn with_this_thread<R>(allocator: &Allocator, work: impl FnOnce(ThisThread) -> R) -> R {
    local::with(
        || allocator.threads.await_visit(),
        |mut thread| {
            if let Some(thread) = thread.as_deref_mut().filter(|thread| allocator.hooks.is_outdated(&thread.hooks)) {
                follow_profile(allocator, thread);
            }
            work(thread)
        },
    )
}

/// Does `work` for one call from the program.
#[inline]
pub fn serve<R>(allocator: &'static Allocator, work: impl FnOnce(ThisThread) -> R) -> R {
    if local::count_call().is_some_and(|calls| is_due_a_cache(allocator, calls)) {
        take_cache(allocator);
    }
    let result = with_this_thread(allocator, work);
    finish_call(allocator);
    result
}

/// Does what must wait until no lock is held: any sweep that is due, and the abort after a report.
#[inline]
pub fn finish_call(allocator: &'static Allocator) {
    if let Some(parked) = &allocator.parked {
        sweep::poll(parked);
    }
    abort_if_doomed();
}

/// [`serve`] for an allocation of `size` bytes. If that fails, a sweep may free what it needs.
#[inline]
pub fn serve_allocation(
    allocator: &'static Allocator,
    size: usize,
    work: impl Fn(ThisThread) -> Option<usize>,
) -> Option<usize> {
    serve(allocator, &work).or_else(|| {
        let parked = allocator.parked.as_ref().filter(|_| !allocator.heap.is_hopeless(size))?;
        sweep::rescue(parked, size, || serve(allocator, &work))
    })
}

/// See [`crate::sweep()`].
#[inline]
pub fn sweep_now() -> bool {
    let Some((allocator, parked)) = current().and_then(|allocator| Some((allocator, allocator.parked.as_ref()?)))
    else {
        return false;
    };
    serve(allocator, |own| allocator.flush_all(own, Entry::Sweep.into()));
    parked.be_thorough();
    let complete = sweep::run(parked);
    abort_if_doomed();
    complete
}
