//! A cache's own attempts, with the instructions and the checks that the front end would give them.

use super::Model;
use crate::heap::{Cache, Checks, Context, Request, Resized};
use crate::sys::{Baseline, Isa};

/// Work that needs nothing but a thread's cache.
pub trait Attempt {
    type Output;

    /// `ASIDE` is for a thread that is in no profile's lane, and so may use its contexts' windows.
    fn run<const ASIDE: bool>(self, isa: impl Isa, checks: Option<Checks>, cache: &mut Cache) -> Option<Self::Output>;
}

pub struct Allocate {
    pub context: Option<Context>,
    pub request: Request,
}

impl Attempt for Allocate {
    type Output = usize;

    #[inline(always)]
    fn run<const ASIDE: bool>(self, isa: impl Isa, checks: Option<Checks>, cache: &mut Cache) -> Option<usize> {
        match self.context {
            Some(context) if ASIDE => cache.try_allocate_in(isa, checks, context, self.request),
            _ => cache.try_allocate(isa, checks, self.request),
        }
    }
}

pub struct Free {
    pub pointer: usize,
    pub claimed: Option<usize>,
}

impl Attempt for Free {
    type Output = ();

    #[inline(always)]
    fn run<const ASIDE: bool>(self, isa: impl Isa, checks: Option<Checks>, cache: &mut Cache) -> Option<()> {
        cache.try_free::<ASIDE>(isa, checks, self.pointer, self.claimed)
    }
}

pub struct Resize {
    pub pointer: usize,
    pub claimed: Option<usize>,
    pub size: usize,
}

impl Attempt for Resize {
    type Output = Resized;

    #[inline(always)]
    fn run<const ASIDE: bool>(self, isa: impl Isa, checks: Option<Checks>, cache: &mut Cache) -> Option<Resized> {
        let Self { pointer, claimed, size } = self;
        let grown = cache.try_grow(isa, checks, pointer, claimed, size).map(|()| Resized::To(pointer));
        grown.or_else(|| cache.must_move(isa, pointer, claimed, size).map(Resized::MustMove))
    }
}

impl Model {
    /// Runs `attempt` where the front end would. Each profile's lane is compiled with its checks as constants.
    pub(super) fn attempt<A: Attempt>(&mut self, attempt: A) -> Option<A::Output> {
        let (heap, tuned) = (self.heap, self.tuned);
        let aside = heap.has_contexts || self.context.is_some();
        let cache = self.cache().filter(|_| heap.allows_attempts())?;
        let Some(isa) = tuned else { return attempt.run::<true>(Baseline, heap.common_checks, cache) };
        match (heap.common_checks, aside) {
            (Some(Checks::DEFAULT), false) => attempt.run::<false>(isa, Some(Checks::DEFAULT), cache),
            (Some(Checks::FAST), false) => attempt.run::<false>(isa, Some(Checks::FAST), cache),
            (Some(Checks::STRICT), false) => attempt.run::<false>(isa, Some(Checks::STRICT), cache),
            (Some(Checks::DEFAULT), true) => attempt.run::<true>(isa, Some(Checks::DEFAULT), cache),
            _ => attempt.run::<true>(isa, None, cache),
        }
    }
}
