//! Calls that no lane is compiled for: those with a named context, those that are traced, and those
//! under options that match no lane's.
//!
//! A thread that makes them is set aside from the usual lanes, so other threads pay nothing for them.

use core::marker::PhantomData;

use super::calls::{Caller, Shape};
use super::{adopt_cache, call, heap, lane_of, serve, serve_allocation, start};
use crate::api::LOCAL;
use crate::heap::{Cache, Checks, Claim, Context, Heap, Request};
use crate::report::{Call, Entry};
use crate::sys::{Attempt, Lane, Lock, Tuned, process};

/// Expands `$attempt` twice, so that the default profile's checks are compiled in.
macro_rules! with_checks {
    ($cache:ident, |$checks:ident| $attempt:expr) => {
        if $cache.heap.has_default_checks {
            let $checks = Some(Checks::DEFAULT);
            $attempt
        } else {
            let $checks = None;
            $attempt
        }
    };
}

/// The context of an allocation by this caller, if it has one.
#[inline(always)]
fn context_of(heap: &Heap, cache: Option<&Cache>, caller: &Caller) -> Option<Context> {
    if let Some(name) = caller.name.or(cache.and_then(|cache| cache.name)) {
        return Some(Context::Named(name));
    }
    // Threads that share the lobby are told apart by their stacks' addresses.
    let base = if cache.is_some() { process::thread_id() } else { 0 };
    heap.has_contexts.then(|| site_context(base, caller.site, caller.stack))
}

/// The context of a call site. A thread's pointer serves as `base`, since it lies at the base of its stack.
#[inline(always)]
pub fn site_context(base: usize, site: usize, stack: usize) -> Context {
    Context::Site { site, depth: base.wrapping_sub(stack) }
}

#[derive(Clone, Copy)]
struct Allocate<'a, S>(&'a S, &'a Caller<'a>);

impl<S: Shape> Attempt<Cache> for Allocate<'_, S> {
    type Output = usize;

    #[inline(always)]
    fn attempt(self, isa: Tuned, _: Lane, cache: &mut Cache) -> Option<usize> {
        match context_of(cache.heap, Some(cache), self.1) {
            Some(context) => {
                with_checks!(cache, |checks| cache.try_allocate_in(isa, checks, context, self.0.request()))
            }
            None => cache.try_allocate(isa, None, self.0.request()),
        }
    }
}

/// Allocates for a thread in any lane or none.
#[inline(always)]
pub fn allocate(shape: impl Shape, caller: &Caller) -> Option<usize> {
    let heap = start(caller.options)?;
    let call = call(heap, Entry::Malloc);
    match LOCAL.attempt_aside(Allocate(&shape, caller)) {
        Some(address) => {
            heap.trace(address, false, call);
            Some(address)
        }
        None => allocate_slowly(heap, &shape.request(), caller, call),
    }
}

/// Allocates without an attempt.
#[inline(never)]
pub fn allocate_slowly(heap: &'static Heap, request: &Request, caller: &Caller, call: Call) -> Option<usize> {
    serve_allocation(heap, request, |cache| {
        let context = context_of(heap, cache.as_deref(), caller);
        heap.allocate_in(cache, context, *request, call)
    })
}

#[derive(Clone, Copy)]
struct Free<'a>(usize, &'a Option<usize>);

impl Attempt<Cache> for Free<'_> {
    type Output = ();

    #[inline(always)]
    fn attempt(self, isa: Tuned, _: Lane, cache: &mut Cache) -> Option<()> {
        with_checks!(cache, |checks| cache.try_free::<true>(isa, checks, self.0, *self.1))
    }
}

/// Frees for a thread in any lane or none.
#[inline(always)]
pub fn free(heap: &'static Heap, pointer: usize, claim: Claim, call: Call) {
    if claim.align.is_none() && LOCAL.attempt_aside(Free(pointer, &claim.size)).is_some() {
        heap.trace(pointer, true, call);
    } else {
        serve(heap, |cache| heap.free(cache, pointer, claim, call));
    }
}

/// While this lives, the thread's allocations belong to a named context.
pub struct Naming(Option<u64>, PhantomData<*const ()>);

/// The name of a context that was entered before there was a heap, with its thread. Under the global allocator
/// there is only one so early, since starting a thread allocates.
static EARLY: Lock<Option<(usize, u64)>> = Lock::new(None);

impl Naming {
    /// Enters the context.
    pub fn enter(name: u64) -> Self {
        Self(set_name(Some(name)), PhantomData)
    }
}

impl Drop for Naming {
    fn drop(&mut self) {
        set_name(self.0);
    }
}

/// Changes the thread's named context, and answers with the one before.
fn set_name(name: Option<u64>) -> Option<u64> {
    let Some(heap) = heap() else {
        let me = process::thread_id();
        let before = core::mem::replace(&mut *EARLY.lock(), name.map(|name| (me, name)));
        return before.filter(|early| early.0 == me).map(|early| early.1);
    };
    if LOCAL.count_call().is_some() {
        adopt_cache(heap);
    }
    LOCAL.change_lane(lane_of(heap, name.is_some()));
    LOCAL.with(|cache| core::mem::replace(&mut cache?.name, name))
}

/// Takes up a context that this thread entered before it made the heap.
pub fn resume_early_name() {
    let early = EARLY.lock().take();
    if let Some((_, name)) = early.filter(|early| early.0 == process::thread_id()) {
        set_name(Some(name));
    }
}
