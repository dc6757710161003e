//! What a thread keeps, and the attempts that need nothing else. Each does its whole job or changes nothing.

use super::lanes::{COUNTING, MARKING, WITH_CONTEXTS, checks_of};
use crate::features::contexts::{Context, ContextCache};
use crate::features::countdown::LaneHooks;
use crate::heap::cache::thread::Cache;
use crate::heap::request::{Claim, Request, Resized};
use crate::heap::small::sub_bag::FreeRoute;
use crate::sys::{Disowned, Isa};

/// The value in a thread's seat. Each attempt takes its `lane` as a constant, and so has only that lane's branches.
pub struct ThreadState {
    /// Its free slots.
    pub cache: Cache,
    /// Those of its contexts.
    pub contexts: ContextCache,
    /// What some lanes do besides.
    pub hooks: LaneHooks,
}

impl ThreadState {
    /// Allocates a block, unless it is due to be sampled.
    #[inline(always)]
    pub fn try_allocate(
        &mut self,
        isa: impl Isa,
        lane: usize,
        context: Option<Context>,
        request: Request,
    ) -> Option<usize> {
        (lane & COUNTING == 0 || self.hooks.admits(request.size)).then_some(())?;
        let address = match context {
            None => self.cache.try_allocate(isa, checks_of(lane), request),
            Some(context) => self.contexts.try_allocate(isa, checks_of(lane), &mut self.cache, context, request),
        }?;
        self.hooks.allocated(address, request.size, lane & COUNTING != 0, lane & MARKING != 0);
        Some(address)
    }

    /// Frees a block of the size `claimed`, if one is. A context's block is left alone in a lane that has none.
    #[inline(always)]
    pub fn try_free(
        &mut self,
        isa: impl Isa,
        lane: usize,
        disowned: &mut Disowned,
        claimed: Option<usize>,
    ) -> Option<()> {
        let (address, live) = (disowned.pointer(), self.cache.claim(isa, disowned, claimed)?);
        self.hooks.freeing(address, live.place().size, lane & MARKING != 0);
        if lane & WITH_CONTEXTS != 0 && matches!(live.array().route(), FreeRoute::SubBag) {
            self.contexts.try_free(isa, checks_of(lane), &self.cache, live)
        } else {
            self.cache.try_free(isa, checks_of(lane), live)
        }
    }

    /// Grows a block where it is, or finds that it must be copied.
    #[inline(always)]
    pub fn try_resize(
        &mut self,
        isa: impl Isa,
        lane: usize,
        disowned: &mut Disowned,
        claim: Claim,
        size: usize,
    ) -> Option<Resized> {
        claim.align.is_none_or(|align| disowned.pointer() & align.saturating_sub(1) == 0).then_some(())?;
        (lane & COUNTING == 0 || self.hooks.admits(size)).then_some(())?;
        let resized =
            self.cache.try_resize(isa, checks_of(lane), self.cache.claim(isa, disowned, claim.size)?, size)?;
        if let Resized::To(address) = resized {
            self.hooks.allocated(address, size, lane & COUNTING != 0, lane & MARKING != 0);
        }
        Some(resized)
    }
}
