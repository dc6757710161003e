//! What a thread keeps, and its attempts with the features. Each does its whole job or fails.

use crate::features::contexts::{Context, ContextCache};
use crate::features::countdown::LaneHooks;
use crate::heap::cache::thread::Cache;
use crate::heap::request::{Claim, Request, Resized};
use crate::heap::small::class::{Checks, Class};
use crate::heap::small::sub_bag::FreeRoute;
use crate::options::Key;
use crate::report::Call;
use crate::sys::{Disowned, Isa};

/// The value in a thread's cell. The cache comes first, so that its hot fields share a line with the cell's flags.
#[repr(C)]
pub struct ThreadState {
    /// Its free slots.
    pub cache: Cache,
    /// Its countdowns and marks.
    pub hooks: LaneHooks,
    /// Whether every class has the checks of `default`. As constants, they spare an attempt their branches.
    has_default_checks: bool,
    /// Whether `contexts=on`.
    pub has_site_contexts: bool,
    /// The free slots of its contexts.
    pub contexts: ContextCache,
}

impl ThreadState {
    /// The state of a thread that has these.
    pub fn new(cache: Cache, contexts: ContextCache, hooks: LaneHooks) -> Self {
        let common = cache.small.common;
        let has_default_checks = common.classes.common_checks() == Some(Checks::DEFAULT);
        Self { cache, hooks, has_default_checks, has_site_contexts: common.options.is_on(Key::Contexts), contexts }
    }

    /// Allocates a block in the lane of `strict`, unless it is due to be sampled.
    #[inline(always)]
    pub fn try_allocate_strictly(&mut self, isa: impl Isa, request: Request) -> Option<usize> {
        if !self.hooks.admits(request.size) {
            return None;
        }
        let address = self.cache.try_allocate(isa, Checks::STRICT, request)?;
        self.hooks.count(request.size);
        Some(address)
    }

    /// Allocates a block, unless it is due to be sampled.
    #[inline(always)]
    pub fn try_allocate(&mut self, isa: impl Isa, context: Option<Context>, request: Request) -> Option<usize> {
        if !self.hooks.admits(request.size) {
            return None;
        }
        let small = self.cache.small;
        let (class, bin) = match context {
            None => self.cache.bins.for_request(request)?,
            Some(context) => self.contexts.bin_for(context, small.common.classes.of(request.padded())?)?,
        };
        let address = if self.has_default_checks {
            bin.allocate(isa, &mut self.cache.secrets, Checks::DEFAULT, request)
        } else {
            bin.allocate(isa, &mut self.cache.secrets, small.common.classes.plan(class).checks, request)
        }?;
        self.hooks.allocated(address, request.size);
        Some(address)
    }

    /// Allocates in `class` in a profile's lane, refilling its bin if need be; unless the block is due to be sampled.
    pub fn allocate_unsampled(&mut self, class: Class, request: Request, call: Call) -> Option<usize> {
        if !self.hooks.admits(request.size) {
            return None;
        }
        let address = self.cache.allocate(class, request, call)?;
        self.hooks.count(request.size);
        Some(address)
    }

    /// Frees a block of the size `claimed`, if one is.
    #[inline(always)]
    pub fn try_free(&mut self, isa: impl Isa, disowned: &mut Disowned, claimed: Option<usize>) -> Option<()> {
        let (address, key, small) = (disowned.pointer(), self.cache.secrets.key, self.cache.small);
        let live = self.cache.find(isa, disowned, claimed)?;
        let sub_bag = live.array();
        self.hooks.freeing(address, live.place().size);
        let bin = match sub_bag.route() {
            FreeRoute::Cache(_) => self.cache.bins.for_sub_bag(sub_bag),
            FreeRoute::SubBag => self.contexts.bin_of(live.slot())?,
        };
        if self.has_default_checks {
            bin.free(isa, key, Checks::DEFAULT, live)
        } else {
            bin.free(isa, key, small.common.classes.plan(sub_bag.class).checks, live)
        }
    }

    /// Grows a block where it is, or finds that it must be copied.
    #[inline(always)]
    pub fn try_resize(&mut self, isa: impl Isa, disowned: &mut Disowned, claim: Claim, size: usize) -> Option<Resized> {
        if !self.hooks.admits(size) {
            return None;
        }
        let resized = self.cache.try_resize(isa, None, disowned, claim, size)?;
        if let Resized::To(address) = resized {
            self.hooks.allocated(address, size);
        }
        Some(resized)
    }
}
