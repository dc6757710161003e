//! `realloc`, whose copy only unsafe code can make.
#![allow(unsafe_code)]

use core::ptr::{self, with_exposed_provenance_mut};

use crate::features::ids::untag;
use crate::front::lanes::PLAIN;
use crate::front::{self, Caller};
use crate::heap::request::{Claim, Resized};
use crate::heap::small::class::Checks;
use crate::options::Options;
use crate::sys::Disowned;
use crate::sys::local::{InLane, in_lane};

/// Resizes a block, and answers with its address, tagged if `pointer` was. On failure the block is intact.
///
/// # Safety
/// Nothing else uses the block meanwhile, nor afterwards through `pointer` unless that is the answer or this fails.
#[inline(always)]
pub unsafe fn reallocate(pointer: usize, claim: impl Into<Claim> + Copy, size: usize, caller: Caller) -> usize {
    let Caller { options, site, stack } = caller;
    in_lane::<PLAIN, _, _>(Reallocate { pointer, size, claim }, Reallocate::plain)
        .unwrap_or_else(|call| call.with_features(site, stack, options))
}

/// [`reallocate`] in a plain lane, which needs to know nothing of its caller. In another lane it gives the arguments back.
///
/// # Safety
/// As for [`reallocate`].
#[inline(always)]
pub unsafe fn reallocate_in_lane(pointer: usize, size: usize) -> Result<usize, (usize, usize)> {
    in_lane::<PLAIN, _, _>(Reallocate { pointer, size, claim: () }, Reallocate::plain)
        .map_err(|call| (call.pointer, call.size))
}

/// A call to [`reallocate`], whose caller's promise it stands for.
#[derive(Clone, Copy)]
struct Reallocate<C> {
    pointer: usize,
    size: usize,
    claim: C,
}

impl<C: Into<Claim> + Copy> Reallocate<C> {
    #[inline(always)]
    fn disown(self) -> Disowned {
        // SAFETY: the caller has given the block up, and each proof is gone before the next is made.
        unsafe { Disowned::new(self.pointer) }
    }

    #[inline(always)]
    fn plain(lane: InLane, call: Self) -> usize {
        let found = lane.attempt(
            #[inline(always)]
            |isa, thread| {
                thread.cache.try_resize(isa, Some(Checks::DEFAULT), &mut call.disown(), call.claim.into(), call.size)
            },
        );
        match found {
            Some(Resized::To(address)) => address,
            Some(Resized::MustMove(old_size)) => call.complete_in_lane(Some(old_size)),
            _ => call.complete_in_lane(None),
        }
    }

    #[inline(never)]
    fn with_features(self, site: usize, stack: usize, options: &Options) -> usize {
        let found = front::try_resize(self.disown(), self.claim.into(), self.size);
        self.complete(found, Caller { options, site, stack })
    }

    /// Finishes `realloc` from what any attempt has `found`: resizes in place, or allocates, copies and frees.
    #[inline(always)]
    fn complete(self, found: Option<Resized>, caller: Caller) -> usize {
        let Self { pointer, size, claim } = self;
        let address =
            match found.unwrap_or_else(|| front::resize_slowly(self.disown(), claim.into(), size, caller.options)) {
                Resized::To(address) => address,
                Resized::Refused => return front::out_of_memory(),
                Resized::MustMove(old_size) => {
                    let address = front::allocate_instead(pointer, old_size, size, claim.into().align, caller);
                    if address == 0 {
                        return 0;
                    }
                    let [from, to] = [untag(pointer), address].map(with_exposed_provenance_mut::<u8>);
                    // SAFETY: the heap has found a live block of `old_size` bytes, and made another of `size`.
                    unsafe { ptr::copy_nonoverlapping(from, to, old_size.min(size)) };
                    front::free_copied(self.disown());
                    address
                }
            };
        if pointer == untag(pointer) { address } else { front::tag(address) }
    }

    #[inline(never)]
    fn complete_in_lane(self, must_move: Option<usize>) -> usize {
        self.complete(must_move.map(Resized::MustMove), Caller::UNKNOWN)
    }
}

/// The functions that the inlined part of C's call jumps to.
pub(super) fn entrances() -> [usize; 2] {
    [Reallocate::<()>::with_features as *const (), Reallocate::<()>::complete_in_lane as _].map(<*const ()>::addr)
}
