//! The process's one heap: starting it, and serving a call on it.
//!
//! Addresses are plain numbers here, and 0 is failure.
#![forbid(unsafe_code)]

#[path = "general.rs"]
mod aside;
mod calls;
mod life;
pub mod mallinfo;
mod realloc;

pub use aside::Naming;
pub use calls::{Aligned, Caller, Plain, Zeroed, allocate, allocate_named, check, free, free_sized, tag};
pub use life::{load, start, unload};
pub use realloc::{Mover, Reallocate};

use crate::api::LOCAL;
use crate::features::{sweep, trace};
use crate::heap::{Cache, Checks, Heap, QUIET_CALLS, Request, Stats};
use crate::options::{Key, OnError};
use crate::report::{self, Call, Entry, Fault, Kind};
use crate::sys::atomic::{AtomicUsize, Relaxed};
use crate::sys::{Lane, Link, Tenant, process};

static HEAP: Link<Heap> = Link::new();
/// A thread that has reported a fault, and will abort once it holds no lock: the program's handler
/// of SIGABRT may allocate.
static DOOMED: AtomicUsize = AtomicUsize::new(0);

/// The heap, if any call has started it.
#[inline(always)]
pub fn heap() -> Option<&'static Heap> {
    HEAP.get()
}

/// The checks that a lane is compiled for; none if it reads each class's own.
#[inline(always)]
fn checks_of(lane: Lane) -> Option<Checks> {
    match lane {
        Lane::First | Lane::Fourth => Some(Checks::DEFAULT),
        Lane::Second => Some(Checks::FAST),
        Lane::Third => Some(Checks::STRICT),
        Lane::Aside | Lane::None => None,
    }
}

/// The lane for a thread, which may be in a `named` context. The fourth is the default profile with `contexts=on`.
fn lane_of(heap: &Heap, named: bool) -> Lane {
    if !heap.allows_attempts() {
        Lane::None
    } else if named || heap.options.is_on(Key::Trace) {
        Lane::Aside
    } else if heap.has_contexts {
        if heap.has_default_checks { Lane::Fourth } else { Lane::Aside }
    } else {
        [Lane::First, Lane::Second, Lane::Third]
            .into_iter()
            .find(|&lane| checks_of(lane) == heap.common_checks)
            .unwrap_or(Lane::Aside)
    }
}

fn aborts(heap: &Heap) -> bool {
    heap.options.get(Key::OnError) == OnError::Abort as usize
}

fn reporter(heap: &Heap, fault: &Fault, call: Call) {
    let me = process::thread_id();
    // Whoever asks for a check gets the count, and a bad access ends in SIGSEGV by itself.
    let fatal = aborts(heap) && call.entry != Entry::Verify && fault.kind != Kind::BadAccess;
    let earlier = if fatal { DOOMED.compare_exchange(0, me, Relaxed, Relaxed).err() } else { None };
    if earlier != Some(me) {
        report::fault(&heap.options, fault, call, trace::frames);
    }
    if earlier.is_some_and(|other| other != me) {
        process::abort();
    }
}

#[inline]
fn call(heap: &Heap, entry: Entry) -> Call {
    if heap.options.is_on(Key::Trace) { Call { entry, stack: trace::capture() } } else { entry.into() }
}

#[inline]
fn abort_if_doomed() {
    if DOOMED.load(Relaxed) == process::thread_id() {
        DOOMED.store(0, Relaxed);
        process::abort();
    }
}

/// In the child of a fork, a new thread may get the ID of one that was about to abort the parent.
fn forget_doom_of_others() {
    if DOOMED.load(Relaxed) != process::thread_id() {
        DOOMED.store(0, Relaxed);
    }
}

#[cold]
fn adopt_cache(heap: &'static Heap) {
    if let Some(cache) = heap.lend_cache() {
        LOCAL.adopt(cache, lane_of(heap, false));
    }
}

/// Does `work` for one call from the program, with the thread's cache if it has one.
#[inline]
fn serve<R>(heap: &'static Heap, work: impl FnOnce(Option<&mut Cache>) -> R) -> R {
    if LOCAL.count_call().is_some_and(|calls| calls >= QUIET_CALLS) {
        adopt_cache(heap);
    }
    let result = LOCAL.with(work);
    if heap.has_sweep {
        sweep::poll(heap);
    }
    abort_if_doomed();
    result
}

impl Tenant for Cache {
    fn retire(&'static mut self) {
        self.heap.return_cache(self, Entry::ThreadExit.into());
        abort_if_doomed();
    }
}

/// [`serve`] for an allocation. If that fails, a sweep may free what it needs.
#[inline]
fn serve_allocation(
    heap: &'static Heap,
    request: &Request,
    work: impl Fn(Option<&mut Cache>) -> Option<usize>,
) -> Option<usize> {
    serve(heap, &work).or_else(|| (heap.sweep_may_help(request) && sweep_now()).then(|| serve(heap, &work))?)
}

/// See [`crate::verify`].
pub fn verify() -> usize {
    let Some(heap) = heap() else { return 0 };
    let call = call(heap, Entry::Verify);
    serve(heap, |cache| heap.verify(cache, call))
}

/// See [`crate::stats`].
pub fn stats() -> Stats {
    heap().map(Heap::stats).unwrap_or_default()
}

/// See [`crate::sweep()`].
#[inline]
pub fn sweep_now() -> bool {
    let Some(heap) = heap().filter(|heap| heap.has_sweep) else { return false };
    serve(heap, |cache| heap.expect_sweep(cache, Entry::Sweep.into()));
    let complete = sweep::run(heap);
    abort_if_doomed();
    complete
}

/// Gives free memory back, and answers whether there was any.
pub fn trim() -> bool {
    let Some(heap) = heap() else { return false };
    let call = call(heap, Entry::Trim);
    serve(heap, |cache| heap.trim(cache, call))
}

/// The size of the live block at `pointer`, or 0.
pub fn size_of(pointer: usize) -> usize {
    heap().and_then(|heap| heap.size_of(pointer)).unwrap_or(0)
}

/// Prints the options in force and a table by class to the log.
pub fn print_stats(heap: &Heap) {
    heap.describe(|line| report::note(&heap.options, line));
}

/// Whether `sized_delete` is on.
pub fn checks_sized_delete() -> bool {
    heap().is_some_and(|heap| heap.options.is_on(Key::SizedDelete))
}
