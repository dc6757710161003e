//! What a thread keeps, and the attempts that need nothing else. Each does its whole job or changes nothing.

use crate::features::contexts::{Context, ContextCache};
use crate::heap::cache::thread::Cache;
use crate::heap::request::{Claim, Request, Resized};
use crate::heap::small::class::Checks;
use crate::heap::small::sub_bag::FreeRoute;
use crate::sys::{Disowned, Isa};

/// The value in a thread's seat.
pub struct ThreadState {
    /// Its free slots.
    pub cache: Cache,
    /// Those of its contexts.
    pub contexts: ContextCache,
}

impl ThreadState {
    /// Allocates with the `known` checks, or else the class's own.
    #[inline(always)]
    pub fn try_allocate(
        &mut self,
        isa: impl Isa,
        known: Option<Checks>,
        context: Option<Context>,
        request: Request,
    ) -> Option<usize> {
        match context {
            None => self.cache.try_allocate(isa, known, request),
            Some(context) => self.contexts.try_allocate(isa, known, &mut self.cache, context, request),
        }
    }

    /// Frees a block of the size `claimed`, if one is. A context's block is left alone unless `in_contexts`.
    #[inline(always)]
    pub fn try_free(
        &mut self,
        isa: impl Isa,
        known: Option<Checks>,
        in_contexts: bool,
        disowned: &mut Disowned,
        claimed: Option<usize>,
    ) -> Option<()> {
        let live = self.cache.claim(isa, disowned, claimed)?;
        if in_contexts && matches!(live.array().route(), FreeRoute::SubBag) {
            self.contexts.try_free(isa, known, &self.cache, live)
        } else {
            self.cache.try_free(isa, known, live)
        }
    }

    /// Grows a block where it is, or finds that it must be copied.
    #[inline(always)]
    pub fn try_resize(
        &self,
        isa: impl Isa,
        known: Option<Checks>,
        disowned: &mut Disowned,
        claim: Claim,
        size: usize,
    ) -> Option<Resized> {
        claim.align.is_none_or(|align| disowned.pointer() & align.saturating_sub(1) == 0).then_some(())?;
        self.cache.try_resize(isa, known, self.cache.claim(isa, disowned, claim.size)?, size)
    }
}
