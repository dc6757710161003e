//! One thread's calls on a private allocator, made as the front end makes them: an attempt, then in a profile's lane a refill or
//! a flush, and then the general path.

use super::CALL;
use super::memory::disown;
use crate::features::contexts::Context;
use crate::front::general::{Allocator, ThisThread};
use crate::front::lanes::{PLAIN, STRICT, checks_of, lane_of};
use crate::front::thread::ThreadState;
use crate::heap::request::{Claim, Request, Resized};
use crate::sys::{Baseline, CellOwner, Tuned};

/// Runs `$attempt` in the thread's lane, if it has one and its cell has not been borrowed.
macro_rules! attempt {
    ($thread:ident, |$own:ident, $isa:ident, $lane:ident| $attempt:expr) => {{
        let $lane = $thread.lane();
        let owner = $thread.owner.as_mut().filter(|_| $lane != 0);
        let outcome = owner.and_then(|owner| match ($thread.tuned, Baseline) {
            (Some($isa), _) => owner.with(|$own| $attempt),
            (None, $isa) => owner.with(|$own| $attempt),
        });
        outcome.flatten()
    }};
}

/// Stands for a thread, though any number may take turns on a real one.
pub struct Thread {
    pub allocator: &'static Allocator,
    /// Its cell. Without one it has no cache.
    pub owner: Option<CellOwner<ThreadState>>,
    /// The context that it allocates in.
    pub context: Option<Context>,
    /// Without it, attempts run on the baseline instructions.
    pub tuned: Option<Tuned>,
    /// Whether the unit tests keep it from getting windows, as a spent budget would.
    #[cfg(test)]
    pub in_crowd: bool,
}

impl Thread {
    /// A thread that has no cache.
    pub fn without_cache(allocator: &'static Allocator) -> Self {
        Self {
            allocator,
            owner: None,
            context: None,
            tuned: Tuned::get(),
            #[cfg(test)]
            in_crowd: false,
        }
    }

    /// A thread that has a cache, if there is memory for one.
    pub fn with_cache(allocator: &'static Allocator) -> Self {
        Self { owner: allocator.admit_thread(), ..Self::without_cache(allocator) }
    }

    /// Gives the cell back, as the thread's destructor does. Later calls have no cache.
    pub fn exit(&mut self) {
        if let Some(owner) = self.owner.take() {
            self.allocator.dismiss_thread(owner, CALL);
        }
    }

    /// Lends `work` the thread's state, once any borrower has done with it.
    pub fn with_this_thread<R>(&mut self, work: impl FnOnce(ThisThread) -> R) -> R {
        let Some(owner) = &mut self.owner else { return work(None) };
        let mut work = Some(work);
        loop {
            match owner.with(|own| work.take().map(|work| work(Some(own)))).flatten() {
                Some(result) => return result,
                None => self.allocator.threads.await_visit(),
            }
        }
    }

    fn lane(&self) -> usize {
        lane_of(&self.allocator.hooks, matches!(self.context, Some(Context::Named(_))))
    }

    fn is_in_profiles_lane(&self) -> bool {
        self.owner.is_some() && self.lane() & (PLAIN | STRICT) != 0
    }

    /// The request that `malloc` or `calloc` makes in a profile's lane, if one of them stands for `request`.
    fn as_plain(&self, request: Request) -> Option<Request> {
        let plain = Request::new(request.size);
        (self.is_in_profiles_lane() && (request.room, request.align) == (plain.room, plain.align)).then_some(plain)
    }

    /// Allocates, if the hot path can.
    pub fn try_allocate(&mut self, request: Request) -> Option<usize> {
        let context = self.context;
        match self.as_plain(request) {
            Some(plain) if self.lane() == STRICT => {
                attempt!(self, |own, isa, _lane| own.try_allocate_strictly(isa, plain))
            }
            Some(plain) => attempt!(self, |own, isa, lane| own.cache.try_allocate(isa, checks_of(lane), plain)),
            None => attempt!(self, |own, isa, _lane| own.try_allocate(isa, context, request)),
        }
    }

    fn refill_and_allocate(&mut self, request: Request) -> Option<usize> {
        let (heap, request) = (self.allocator.heap, self.as_plain(request)?);
        let class = heap.common.classes.of(request.size)?;
        self.with_this_thread(|own| own?.allocate_unsampled(class, request, CALL))
            .inspect(|_| heap.release_for_growth(CALL))
    }

    pub fn allocate(&mut self, request: Request) -> Option<usize> {
        let (allocator, context) = (self.allocator, self.context);
        self.try_allocate(request)
            .or_else(|| self.refill_and_allocate(request))
            .or_else(|| self.with_this_thread(|own| allocator.allocate(own, context, request, CALL)))
    }

    /// Frees, if the hot path can.
    pub fn try_free(&mut self, pointer: usize, claimed: Option<usize>) -> Option<()> {
        let disowned = &mut disown(pointer);
        if self.is_in_profiles_lane() {
            attempt!(self, |own, isa, lane| own.cache.try_free(isa, checks_of(lane), disowned, claimed))
        } else {
            attempt!(self, |own, isa, _lane| own.try_free(isa, disowned, claimed))
        }
    }

    fn flush_and_free(&mut self, pointer: usize, claimed: Option<usize>) -> Option<()> {
        (self.is_in_profiles_lane() && self.allocator.parked.is_none()).then_some(())?;
        self.with_this_thread(|own| own?.cache.free(&mut disown(pointer), claimed, CALL))
    }

    /// `free`, of any pointer.
    pub fn free(&mut self, pointer: usize, claim: Claim) {
        let allocator = self.allocator;
        let is_aligned = claim.align.is_none_or(|align| pointer.is_multiple_of(align));
        if !is_aligned
            || self.try_free(pointer, claim.size).or_else(|| self.flush_and_free(pointer, claim.size)).is_none()
        {
            self.with_this_thread(|own| allocator.free(own, disown(pointer), claim, CALL));
        }
    }

    /// The part of `realloc` that copies nothing, for any pointer.
    pub fn resize(&mut self, pointer: usize, claim: Claim, size: usize) -> Resized {
        let (allocator, disowned) = (self.allocator, &mut disown(pointer));
        let attempt = if self.lane() & PLAIN != 0 {
            attempt!(self, |own, isa, lane| own.cache.try_resize(isa, Some(checks_of(lane)), disowned, claim, size))
        } else {
            attempt!(self, |own, isa, _lane| own.try_resize(isa, disowned, claim, size))
        };
        attempt
            .unwrap_or_else(|| self.with_this_thread(|own| allocator.resize(own, disown(pointer), claim, size, CALL)))
    }

    pub fn verify(&mut self) -> usize {
        let allocator = self.allocator;
        self.with_this_thread(|own| allocator.verify(own, CALL))
    }

    pub fn trim(&mut self) {
        let allocator = self.allocator;
        self.with_this_thread(|own| allocator.trim(own, CALL));
    }

    /// Goes through a fork. A child abandons every other thread that has a cell.
    pub fn fork(&mut self, in_child: bool) {
        let (allocator, cell) = (self.allocator, self.owner.as_ref().map(CellOwner::cell));
        allocator.freeze();
        allocator.thaw(in_child);
        if in_child {
            self.with_this_thread(|own| allocator.part_from_parent(cell, own, CALL));
        }
    }
}
