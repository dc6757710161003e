//! `malloc` and `free`. Each tries three ways in turn:
//!
//! | Way | `malloc` | `free` | Who takes it |
//! | --- | --- | --- | --- |
//! | An attempt on the thread's bin | `Cache::try_allocate` | `Cache::try_free` | A thread with a lane |
//! | A refill or a flush, with no feature | `Cache::allocate` | `Cache::free` | One in a profile's lane |
//! | The general path, with every feature | `Allocator::allocate` | `Allocator::free` | Any |
//!
//! A *lane* is a copy of the hot path that is compiled for one profile, and a thread's TLS word says which it takes. An
//! *attempt* does the whole job without a lock, or changes nothing. A *feature* is what an option turns on, such as the
//! sweep, and a [`Disowned`] is a pointer that the program has given up, which is the right to end one block.
//!
//! To follow `malloc`, `free` and a refill, go on to `heap/cache/thread.rs`, and then in `heap/small/` to `bin.rs`,
//! `window.rs`, `refill.rs`, `quarantine.rs`, `arena.rs` and `shelf.rs`. What those call does just what its name says.

use super::current::{current, heap};
use super::general::Allocator;
use super::lanes::{ANY, DEFAULT, FAST, FEATURES, STRICT, checks_of};
use super::life::start;
use super::serve::{finish_call, serve, serve_allocation, with_this_thread};
use crate::features::contexts::Origin;
use crate::features::faults::call;
use crate::features::{sweep, unload};
use crate::heap::request::{Claim, Request};
use crate::heap::small::class::LARGEST_SMALL;
use crate::options::{Key, Options, Profile};
use crate::report::Entry;
use crate::sys::local::{InLane, in_lane};
use crate::sys::{Disowned, process};

/// For calls that come after the heap has started. A `free` that comes before has a bad pointer, which these options report.
const NO_OPTIONS: &Options = &Options::new(Profile::Default);

/// Who is allocating.
#[derive(Clone, Copy)]
pub struct Caller<'a> {
    /// The options to start the heap with, if this is the first call.
    pub options: &'a Options,
    /// The address that the call returns to.
    pub site: usize,
    /// The stack pointer there.
    pub stack: usize,
}

impl Caller<'_> {
    /// For a thread in a plain lane, which has no use for call sites.
    pub const UNKNOWN: Self = Self { options: NO_OPTIONS, site: 0, stack: 0 };
}

/// Allocates `size` bytes at the usual alignment, which are zero if `ZEROED`. On failure `errno` is `ENOMEM`.
#[inline(always)]
pub fn malloc<const ZEROED: bool>(size: usize, caller: Caller) -> usize {
    // A large block's pages are chosen by whether it was asked to be zero, which a profile's lane does not pass on.
    let in_lane = if ZEROED && size > LARGEST_SMALL { Err(size) } else { malloc_in_lane(size) };
    let otherwise = if ZEROED { calloc_with_features } else { malloc_with_features };
    in_lane.unwrap_or_else(|size| otherwise(size, caller.site, caller.stack, caller.options))
}

#[inline(never)]
fn malloc_with_features(size: usize, site: usize, stack: usize, options: &Options) -> usize {
    with_features::<false>(size, Origin::Site { site, stack }, options)
}

#[inline(never)]
fn calloc_with_features(size: usize, site: usize, stack: usize, options: &Options) -> usize {
    with_features::<true>(size, Origin::Site { site, stack }, options)
}

#[inline(always)]
fn with_features<const ZEROED: bool>(size: usize, origin: Origin, options: &Options) -> usize {
    let attempt = in_lane::<FEATURES, _, _>(
        (size, &origin),
        #[inline(always)]
        |lane, (size, origin)| try_allocate(lane, Request::new(size).zeroed(ZEROED), *origin),
    );
    attempt.ok().flatten().unwrap_or_else(|| allocate_slowly(&Request::new(size).zeroed(ZEROED), origin, options))
}

/// [`malloc`] in a profile's lane, which needs to know nothing of its caller. In another lane it gives the size back, so
/// that the caller need not save it. These lanes wipe every freed block, so it serves `calloc` too.
#[inline(always)]
pub fn malloc_in_lane(size: usize) -> Result<usize, usize> {
    #[inline(always)]
    fn attempt<const LANE: usize>(lane: InLane, size: usize) -> usize {
        let address = lane.attempt(
            #[inline(always)]
            |isa, thread| match LANE {
                STRICT => thread.try_allocate_strictly(isa, Request::new(size)),
                _ => thread.cache.try_allocate(isa, checks_of(LANE), Request::new(size)),
            },
        );
        address.unwrap_or_else(|| refill_and_allocate(size))
    }
    in_lane::<DEFAULT, _, _>(size, attempt::<DEFAULT>)
        .or_else(|size| in_lane::<FAST, _, _>(size, attempt::<FAST>))
        .or_else(|size| in_lane::<STRICT, _, _>(size, attempt::<STRICT>))
}

/// Finishes `malloc` in a profile's lane by `Cache::allocate`. No feature needs to see a small block there, unless it is due
/// to be sampled.
#[cold]
#[inline(never)]
fn refill_and_allocate(size: usize) -> usize {
    let (request, call) = (Request::new(size), Entry::Malloc.into());
    if let Some(allocator) = current()
        && let Some(class) = allocator.heap.common.classes.of(size)
        && let Some(address) = with_this_thread(allocator, |thread| thread?.allocate_unsampled(class, request, call))
    {
        allocator.heap.release_for_growth(call);
        finish_call(allocator);
        return address;
    }
    allocate_slowly(&request, Origin::Site { site: 0, stack: 0 }, NO_OPTIONS)
}

/// Allocates a block for any request. On failure `errno` is `ENOMEM`.
#[inline(always)]
pub fn allocate(request: Request, caller: Caller) -> usize {
    allocate_for(&request, Origin::Site { site: caller.site, stack: caller.stack }, caller.options)
}

/// Allocates a block in a named context.
#[inline(always)]
pub fn allocate_named(request: Request, name: u64, options: &Options) -> usize {
    allocate_for(&request, Origin::Named(name), options)
}

#[inline(never)]
fn allocate_for(request: &Request, origin: Origin, options: &Options) -> usize {
    let attempt = in_lane::<ANY, _, _>(
        (request, &origin),
        #[inline(always)]
        |lane, (request, origin)| try_allocate(lane, *request, *origin),
    );
    attempt.ok().flatten().unwrap_or_else(|| allocate_slowly(request, origin, options))
}

/// An attempt with the features.
#[inline(always)]
fn try_allocate(lane: InLane, request: Request, origin: Origin) -> Option<usize> {
    lane.attempt(
        #[inline(always)]
        |isa, thread| {
            let context = origin.context(thread.contexts.name, thread.has_site_contexts, true, heap);
            thread.try_allocate(isa, context, request)
        },
    )
}

#[inline(never)]
fn allocate_slowly(request: &Request, origin: Origin, options: &Options) -> usize {
    let Some(allocator) = start(options) else { return unload::allocate(request).unwrap_or_else(out_of_memory) };
    let (call, by_site) = (call(allocator.options(), Entry::Malloc), allocator.options().is_on(Key::Contexts));
    let address = serve_allocation(allocator, request.size, |thread| {
        let context =
            origin.context(thread.as_ref().and_then(|thread| thread.contexts.name), by_site, thread.is_some(), heap);
        allocator.allocate(thread, context, *request, call)
    });
    address.unwrap_or_else(out_of_memory)
}

/// Fails a call for want of memory.
#[cold]
pub fn out_of_memory() -> usize {
    process::set_errno(libc::ENOMEM);
    0
}

/// Frees a block, unless the pointer is null.
#[inline(always)]
pub fn free(disowned: Disowned) {
    free_claiming(disowned, ());
}

/// Frees a block that must have this size and alignment, unless the pointer is null.
#[inline(always)]
pub fn free_sized(disowned: Disowned, size: usize, align: usize) {
    if disowned.pointer() & align.saturating_sub(1) != 0 {
        free_slowly(disowned, Some(size), Some(align));
    } else {
        free_claiming(disowned, size);
    }
}

/// Frees a block whose size is `claimed`, or not if that is `()`.
#[inline(always)]
fn free_claiming<C: Into<Claim> + Copy>(disowned: Disowned, claimed: C) {
    #[inline(always)]
    fn in_profile<const LANE: usize, C: Into<Claim> + Copy>(lane: InLane, (mut disowned, claimed): (Disowned, C)) {
        let attempt = lane.attempt(
            #[inline(always)]
            |isa, thread| thread.cache.try_free(isa, checks_of(LANE), &mut disowned, claimed.into().size),
        );
        attempt.unwrap_or_else(|| flush_and_free(disowned, claimed.into().size));
    }

    #[inline(always)]
    fn with_features<C: Into<Claim> + Copy>(lane: InLane, (mut disowned, claimed): (Disowned, C)) {
        let attempt = lane.attempt(
            #[inline(always)]
            |isa, thread| thread.try_free(isa, &mut disowned, claimed.into().size),
        );
        attempt.unwrap_or_else(|| free_slowly(disowned, claimed.into().size, None));
    }

    // A null pointer leads to no sub-bag, so the attempts need no test for it.
    if let Err(arguments) = in_lane::<DEFAULT, _, _>((disowned, claimed), in_profile::<DEFAULT, C>)
        && let Err(arguments) = in_lane::<FAST, _, _>(arguments, in_profile::<FAST, C>)
        && let Err(arguments) = in_lane::<STRICT, _, _>(arguments, in_profile::<STRICT, C>)
        && let Err((disowned, _)) = in_lane::<FEATURES, _, _>(arguments, with_features)
    {
        free_slowly(disowned, claimed.into().size, None);
    }
}

/// Finishes `free` in a profile's lane, where no feature needs to see a sound small block.
#[cold]
#[inline(never)]
fn flush_and_free(disowned: Disowned, size: Option<usize>) {
    match current().filter(|allocator| allocator.parked.is_none()) {
        _ if disowned.pointer() == 0 => {}
        Some(allocator) => free_in_core(disowned, size, allocator),
        None => free_slowly(disowned, size, None),
    }
}

/// Has a frame of its own, so that a null pointer costs none, and a sweep finds no copy of a pointer in the caller's.
#[inline(never)]
fn free_in_core(mut disowned: Disowned, size: Option<usize>, allocator: &'static Allocator) {
    match with_this_thread(allocator, |thread| thread?.cache.free(&mut disowned, size, Entry::Free.into())) {
        Some(()) => finish_call(allocator),
        None => free_slowly(disowned, size, None),
    }
}

#[inline(never)]
fn free_slowly(disowned: Disowned, size: Option<usize>, align: Option<usize>) {
    /// Has a frame of its own, which is wiped afterwards: a sweep must find no copy of the pointer there.
    #[inline(never)]
    fn apart(disowned: Disowned, claim: Claim) -> Option<&'static Allocator> {
        let allocator = start(NO_OPTIONS)?;
        let call = call(allocator.options(), Entry::Free);
        serve(allocator, |thread| allocator.free(thread, disowned, claim, call));
        Some(allocator)
    }
    if disowned.pointer() != 0
        && apart(disowned, Claim { size, align }).is_some_and(|allocator| allocator.parked.is_some())
    {
        sweep::wipe_frames();
    }
}

/// The functions that the inlined code above goes on to.
pub fn entrances() -> [usize; 8] {
    [
        malloc_with_features as *const (),
        calloc_with_features as _,
        refill_and_allocate as _,
        allocate_for as _,
        allocate_slowly as _,
        flush_and_free as _,
        free_in_core as _,
        free_slowly as _,
    ]
    .map(<*const ()>::addr)
}
