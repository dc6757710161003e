//! One thread's calls on a private allocator, made as the front end makes them: an attempt, and then the general path.

use super::CALL;
use super::memory::disown;
use crate::features::contexts::Context;
use crate::front::general::{Allocator, Own};
use crate::front::lanes::lane_of;
use crate::front::thread::ThreadState;
use crate::heap::request::{Claim, Request, Resized};
use crate::sys::{Baseline, Tenancy, Tuned};

/// Runs `$attempt` in the thread's lane, if it has one and its seat is not being visited.
macro_rules! attempt {
    ($thread:ident, |$own:ident, $isa:ident, $lane:ident| $attempt:expr) => {{
        let $lane = lane_of(&$thread.allocator.hooks, matches!($thread.context, Some(Context::Named(_))));
        let tenancy = $thread.tenancy.as_mut().filter(|_| $lane != 0);
        let outcome = tenancy.and_then(|tenancy| match ($thread.tuned, Baseline) {
            (Some($isa), _) => tenancy.with(|$own| $attempt),
            (None, $isa) => tenancy.with(|$own| $attempt),
        });
        outcome.flatten()
    }};
}

/// Stands for a thread, though any number may take turns on a real one.
pub struct Thread {
    pub allocator: &'static Allocator,
    /// Its seat. Without one it has no cache.
    pub tenancy: Option<Tenancy<ThreadState>>,
    /// The context that it allocates in.
    pub context: Option<Context>,
    /// Without it, attempts run on the baseline instructions.
    pub tuned: Option<Tuned>,
}

impl Thread {
    /// A thread that has no cache.
    pub fn quiet(allocator: &'static Allocator) -> Self {
        Self { allocator, tenancy: None, context: None, tuned: Tuned::get() }
    }

    /// A thread that has a cache, if there is memory for one.
    pub fn seated(allocator: &'static Allocator) -> Self {
        Self { tenancy: allocator.admit_thread(), ..Self::quiet(allocator) }
    }

    /// Gives the seat back, as the thread's destructor does. Later calls have no cache.
    pub fn exit(&mut self) {
        if let Some(tenancy) = self.tenancy.take() {
            self.allocator.dismiss_thread(tenancy, CALL);
        }
    }

    /// Lends `work` the thread's state, once any visitor has done with it.
    pub fn with_own<R>(&mut self, work: impl FnOnce(Own) -> R) -> R {
        let Some(tenancy) = &mut self.tenancy else { return work(None) };
        let mut work = Some(work);
        loop {
            match tenancy.with(|own| work.take().map(|work| work(Some(own)))).flatten() {
                Some(result) => return result,
                None => self.allocator.threads.await_visit(),
            }
        }
    }

    /// Allocates, if the hot path can.
    pub fn try_allocate(&mut self, request: Request) -> Option<usize> {
        let context = self.context;
        attempt!(self, |own, isa, lane| own.try_allocate(isa, lane, context, request))
    }

    pub fn allocate(&mut self, request: Request) -> Option<usize> {
        let (allocator, context) = (self.allocator, self.context);
        self.try_allocate(request).or_else(|| self.with_own(|own| allocator.allocate(own, context, request, CALL)))
    }

    /// Frees, if the hot path can.
    pub fn try_free(&mut self, pointer: usize, claimed: Option<usize>) -> Option<()> {
        attempt!(self, |own, isa, lane| own.try_free(isa, lane, &mut disown(pointer), claimed))
    }

    /// `free`, of any pointer.
    pub fn free(&mut self, pointer: usize, claim: Claim) {
        let allocator = self.allocator;
        let is_aligned = claim.align.is_none_or(|align| pointer.is_multiple_of(align));
        if !is_aligned || self.try_free(pointer, claim.size).is_none() {
            self.with_own(|own| allocator.free(own, disown(pointer), claim, CALL));
        }
    }

    /// The part of `realloc` that copies nothing, for any pointer.
    pub fn resize(&mut self, pointer: usize, claim: Claim, size: usize) -> Resized {
        let allocator = self.allocator;
        attempt!(self, |own, isa, lane| own.try_resize(isa, lane, &mut disown(pointer), claim, size))
            .unwrap_or_else(|| self.with_own(|own| allocator.resize(own, disown(pointer), claim, size, CALL)))
    }

    pub fn verify(&mut self) -> usize {
        let allocator = self.allocator;
        self.with_own(|own| allocator.verify(own, CALL))
    }

    pub fn trim(&mut self) {
        let allocator = self.allocator;
        self.with_own(|own| allocator.trim(own, CALL));
    }

    /// Goes through a fork. A child abandons every other thread that has a seat.
    pub fn fork(&mut self, in_child: bool) {
        let (allocator, seat) = (self.allocator, self.tenancy.as_ref().map(Tenancy::seat));
        allocator.freeze();
        allocator.thaw(in_child);
        if in_child {
            self.with_own(|own| allocator.part_from_parent(seat, own, CALL));
        }
    }
}
