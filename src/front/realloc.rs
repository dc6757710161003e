//! The two halves of `realloc`: resizing a block without copying it, and allocating one to copy it to.

use super::calls::{Caller, allocate, allocate_named, free, malloc};
use super::current::current;
use super::fork::{HANDLER_LIST, keep_old_list};
use super::lanes::{ANY, DEFAULT, FAST, checks_of};
use super::life::start;
use super::serve::serve;
use crate::features::faults::call;
use crate::features::ids::untag;
use crate::heap::request::{Claim, Request, Resized};
use crate::options::Options;
use crate::report::Entry;
use crate::sys::Disowned;
use crate::sys::local::{InLane, in_lane};

/// The attempt of [`resize_slowly`], for a thread in any lane.
#[inline(always)]
pub fn try_resize(disowned: Disowned, claim: Claim, size: usize) -> Option<Resized> {
    let attempt = in_lane::<ANY, _, _>(
        (disowned, size),
        #[inline(always)]
        |own, (mut disowned, size)| {
            own.attempt(
                #[inline(always)]
                |isa, thread| thread.try_resize(isa, &mut disowned, claim, size),
            )
        },
    );
    attempt.ok()?
}

/// Checks a block, and makes it `size` bytes long if that takes no copying.
#[inline(never)]
pub fn resize_slowly(disowned: Disowned, claim: Claim, size: usize, options: &Options) -> Resized {
    // Once a plugin's heap is gone, only the caller knows the size.
    let Some(allocator) = start(options) else { return claim.size.map_or(Resized::Refused, Resized::MustMove) };
    let call = call(allocator.options(), Entry::Realloc);
    serve(allocator, |own| allocator.resize(own, disowned, claim, size, call))
}

/// Frees a block that has been copied to its new place. Its canary has been checked in the same call.
#[inline(always)]
pub fn free_copied(disowned: Disowned) {
    #[inline(never)]
    fn slowly(disowned: Disowned) {
        match context_of(disowned.pointer()) {
            Some(HANDLER_LIST) => keep_old_list(disowned.pointer()),
            _ => free(disowned),
        }
    }
    #[inline(always)]
    fn attempt<const LANE: usize>(lane: InLane, mut disowned: Disowned) {
        let attempt = lane.attempt(
            #[inline(always)]
            |isa, thread| thread.cache.try_free_copied(isa, checks_of(LANE), &mut disowned),
        );
        attempt.unwrap_or_else(|| slowly(disowned));
    }
    in_lane::<DEFAULT, _, _>(disowned, attempt::<DEFAULT>)
        .or_else(|disowned| in_lane::<FAST, _, _>(disowned, attempt::<FAST>))
        .unwrap_or_else(slowly);
}

/// The name of a block's context, if that has one.
#[inline(always)]
fn context_of(pointer: usize) -> Option<u64> {
    current().and_then(|allocator| allocator.contexts.name_of(allocator.heap, untag(pointer)))
}

/// Allocates `size` bytes to take the place of the block at `pointer`. A block stays in its named context,
/// whoever resizes it.
#[inline(always)]
pub fn allocate_instead(pointer: usize, old_size: usize, size: usize, align: Option<usize>, caller: Caller) -> usize {
    let request = Request::new(size).aligned(align.unwrap_or(1)).replacing(old_size);
    match context_of(pointer) {
        Some(name) => allocate_named(request, name, caller.options),
        None if request.padded() == size => malloc::<false>(size, caller),
        None => allocate(request, caller),
    }
}
