//! The two halves of `realloc`: resizing a block without copying it, and allocating one to copy it to.

use super::calls::{Caller, NO_OPTIONS, Replacing, allocate, allocate_named};
use super::current::current;
use super::faults::call;
use super::lanes::{ANY, PLAIN, checks_of};
use super::life::start;
use super::serve::serve;
use super::thread::ThreadState;
use crate::features::ids::untag;
use crate::heap::request::{Claim, Request, Resized};
use crate::options::Options;
use crate::report::Entry;
use crate::sys::local::{self, Job};
use crate::sys::{ALIGNMENT, Disowned, Tuned};

/// Checks a block, and makes it `size` bytes long if that takes no copying.
#[inline(always)]
pub fn resize(disowned: Disowned, claim: Claim, size: usize, options: &Options) -> Resized {
    let is_aligned = claim.align.is_none_or(|align| disowned.pointer() & align.saturating_sub(1) == 0);
    let job = Resize { disowned, claim, size };
    if !is_aligned {
        return job.slowly(options);
    }
    local::run::<PLAIN, _>(job, |job| local::run::<ANY, _>(job, |job| job.slowly(options)))
}

struct Resize {
    disowned: Disowned,
    claim: Claim,
    size: usize,
}

impl Resize {
    #[inline(never)]
    fn slowly(self, options: &Options) -> Resized {
        let Some(allocator) = start(options) else { return Resized::Refused };
        let call = call(allocator.options(), Entry::Realloc);
        serve(allocator, |own| allocator.resize(own, self.disowned, self.claim, self.size, call))
    }
}

impl Job for Resize {
    type Output = Resized;

    #[inline(always)]
    fn attempt<const LANE: usize>(&mut self, isa: Tuned, own: &mut ThreadState) -> Option<Resized> {
        own.try_resize(isa, checks_of(LANE), &mut self.disowned, self.claim.size, self.size)
    }

    #[inline(always)]
    fn fall_back(self) -> Resized {
        self.slowly(NO_OPTIONS)
    }
}

/// Allocates `size` bytes to take the place of the block at `pointer`. A block stays in its named context,
/// whoever resizes it.
#[inline(always)]
pub fn allocate_instead(pointer: usize, old_size: usize, size: usize, align: Option<usize>, caller: Caller) -> usize {
    let request = || Request::new(size).aligned(align.unwrap_or(1)).replacing(old_size);
    match current().and_then(|allocator| allocator.contexts.name_of(allocator.heap, untag(pointer))) {
        Some(name) => allocate_named(request(), name, caller.options),
        None if align.is_some_and(|align| align > ALIGNMENT) => allocate(request(), caller),
        None => allocate(Replacing { size, old_size }, caller),
    }
}
