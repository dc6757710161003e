//! `realloc`: growing a block where it is, and otherwise resizing or copying it.

use core::alloc::Layout;

use super::calls::{Caller, Replacing, allocate, allocate_named, free, out_of_memory, tag};
use super::{call, checks_of, heap, serve, start};
use crate::api::LOCAL;
use crate::heap::{Cache, Claim, Request, Resized, untag};
use crate::options::{Key, Options};
use crate::report::Entry;
use crate::sys::{Attempt, Job, Lane, Tuned};

/// Copies bytes between two live blocks, which only unsafe code can do.
pub trait Mover: Copy {
    /// Copies `bytes` from one address to the other.
    fn copy(self, from: usize, to: usize, bytes: usize);
}

/// What the caller of `realloc` says of the block: in C, nothing.
pub trait Claims: Copy {
    /// The claim.
    fn claim(self) -> Claim;
}

impl Claims for () {
    #[inline(always)]
    fn claim(self) -> Claim {
        Claim::default()
    }
}

impl Claims for Layout {
    #[inline(always)]
    fn claim(self) -> Claim {
        Claim { size: Some(self.size()), align: Some(self.align()) }
    }
}

/// A call to `realloc`. Its attempt is to grow the block where it is.
#[derive(Clone, Copy)]
pub struct Reallocate<C, M> {
    /// The block.
    pub pointer: usize,
    /// Its new size.
    pub size: usize,
    /// What the caller says of it.
    pub claims: C,
    /// How to copy it.
    pub mover: M,
}

impl<C: Claims, M: Mover> Attempt<Cache> for Reallocate<C, M> {
    type Output = usize;

    #[inline(always)]
    fn attempt(self, isa: Tuned, lane: Lane, cache: &mut Cache) -> Option<usize> {
        cache.try_grow(isa, checks_of(lane), self.pointer, self.claims.claim().size, self.size).map(|()| self.pointer)
    }
}

impl<C: Claims, M: Mover> Job<Cache> for Reallocate<C, M> {
    #[inline(never)]
    fn fall_back(self) -> usize {
        self.finish(LOCAL.attempt_aside(MustMove(self)), Caller::UNKNOWN)
    }
}

/// Finds the size of a block that must be copied.
#[derive(Clone, Copy)]
struct MustMove<C, M>(Reallocate<C, M>);

impl<C: Claims, M: Mover> Attempt<Cache> for MustMove<C, M> {
    type Output = usize;

    #[inline(always)]
    fn attempt(self, isa: Tuned, _: Lane, cache: &mut Cache) -> Option<usize> {
        cache.must_move(isa, self.0.pointer, self.0.claims.claim().size, self.0.size)
    }
}

impl<C: Claims, M: Mover> Reallocate<C, M> {
    /// Resizes the block, and answers with its address. On failure it is intact.
    #[inline(always)]
    pub fn run(self, caller: Caller) -> usize {
        #[inline(never)]
        fn without_lane<C: Claims, M: Mover>(
            job: Reallocate<C, M>,
            site: usize,
            stack: usize,
            options: &Options,
        ) -> usize {
            let caller = Caller { options, site, stack, name: None };
            if heap().is_none_or(|heap| heap.options.is_on(Key::Trace)) {
                return job.finish(None, caller);
            }
            LOCAL.attempt_aside(job).unwrap_or_else(|| job.finish(LOCAL.attempt_aside(MustMove(job)), caller))
        }
        LOCAL.run(self, || without_lane(self, caller.site, caller.stack, caller.options))
    }

    /// The rest of the work, given the block's size if it is known that it must be copied.
    #[inline(always)]
    fn finish(self, must_move: Option<usize>, caller: Caller) -> usize {
        let Self { pointer, size, claims, mover } = self;
        let resized =
            must_move.map_or_else(|| resize_slowly(pointer, claims.claim(), size, caller.options), Resized::MustMove);
        let address = match resized {
            Resized::To(address) => address,
            Resized::Refused => return out_of_memory(),
            Resized::MustMove(old_size) => {
                // A block stays in its named context, whoever resizes it.
                let name = must_move.is_none().then(|| heap()?.name_of(pointer)).flatten();
                let request = || Request::new(size).aligned(claims.claim().align.unwrap_or(1)).replacing(old_size);
                let address = match (name, claims.claim().align) {
                    (Some(name), _) => allocate_named(request(), name, caller.options),
                    (None, Some(17..)) => allocate(request(), caller),
                    _ => allocate(Replacing { size, old_size }, caller),
                };
                if address == 0 {
                    return 0;
                }
                mover.copy(untag(pointer), address, old_size.min(size));
                free(pointer);
                address
            }
        };
        if pointer == untag(pointer) { address } else { tag(address) }
    }
}

#[inline(never)]
fn resize_slowly(pointer: usize, claim: Claim, size: usize, options: &Options) -> Resized {
    let Some(heap) = start(options) else { return Resized::Refused };
    let call = call(heap, Entry::Realloc);
    serve(heap, |cache| heap.resize(cache, pointer, claim, size, call))
}
