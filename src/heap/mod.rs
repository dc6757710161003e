//! The heap: all policy, in safe code. `docs/design.md` explains the words used here.
//!
//! A heap and its caches are plain values, so tests can make their own. Locks are taken in this
//! order: the survey, the shared caches, a large block's own, an arena, the pool, the large blocks'
//! lists, metadata.
#![forbid(unsafe_code)]

#[path = "small/arena.rs"]
mod arena;
#[path = "cache/bins.rs"]
mod cache;
#[path = "small/class.rs"]
mod class;
#[path = "../features/contexts/mod.rs"]
mod context;
mod fork;
#[path = "space/guards.rs"]
mod guards;
#[path = "small/checks.rs"]
mod hot;
#[path = "../features/ids/mod.rs"]
mod ids;
mod large;
#[path = "../features/limit/mod.rs"]
mod limit;
#[path = "small/list.rs"]
mod list;
#[path = "space/pool.rs"]
mod pool;
#[path = "small/quarantine.rs"]
mod quarantine;
#[path = "space/reclaim.rs"]
mod reclaim;
#[path = "../sys/memory/record.rs"]
mod record;
#[path = "space/region.rs"]
mod region;
#[path = "space/release.rs"]
mod release;
mod request;
#[cfg(any(test, feature = "shadow"))]
#[path = "../shadow/mod.rs"]
pub mod shadow;
#[path = "small/damage.rs"]
mod small;
#[path = "../features/stats/mod.rs"]
mod stats;
#[path = "small/sub_bag.rs"]
mod sub_bag;
#[path = "small/blocks.rs"]
mod supply;
#[path = "cache/registry.rs"]
mod threads;
#[path = "../features/verify/mod.rs"]
mod verify;
#[path = "../features/sweep/parked.rs"]
mod waiting;
#[path = "small/reserve.rs"]
mod window;

pub use cache::Cache;
pub use class::Checks;
pub use context::Context;
pub use ids::untag;
pub use request::{Claim, Request, Resized};
pub use stats::Stats;
pub use threads::QUIET_CALLS;

use crate::defence::random::{Random, Stream};
use crate::options::{self, Options};
use crate::report::{Block, Call, Fault, Kind};
use crate::sys::atomic::{AtomicU16, AtomicUsize, Relaxed};
use crate::sys::{AddressMap, Link, Lock, MacKey, Reclaim, meta};
use arena::{ARENAS, Arena};
use class::{CLASSES, Classes};
use sub_bag::SubBag;

/// Where a heap sends its faults. It may be called with the heap's locks held.
pub type Reporter = fn(&Heap, &Fault, Call);

/// See the module.
pub struct Heap {
    key: &'static MacKey,
    classes: Classes,
    sub_bags: AddressMap<SubBag, 12>,
    /// The options in force.
    pub options: Options,
    /// The checks that every class gets, if they are the same.
    pub common_checks: Option<Checks>,
    /// Whether those are [`Checks::DEFAULT`].
    pub has_default_checks: bool,
    /// Whether `sweep` is on.
    pub has_sweep: bool,
    /// Whether `contexts` is on.
    pub has_contexts: bool,
    arenas: &'static [Arena],
    /// The arenas that threads have used are the first so many.
    arenas_used: AtomicUsize,
    pool: Lock<pool::Pool>,
    /// The head of the chain of all sub-bags ever made.
    newest: Link<SubBag>,
    shared: Lock<threads::Shared>,
    large: large::LargeBlocks,
    guards: guards::Guards,
    limit: limit::Limit,
    waiting: waiting::Waiting,
    stream: Stream,
    holders: &'static [AtomicU16],
    /// Held while reading blocks that belong to others, and while unmapping any of the pool.
    survey: Lock<()>,
    reclaim: Reclaim,
    reporter: Reporter,
    faults: [AtomicUsize; Kind::ALL.len()],
}

impl Heap {
    /// Makes a heap, which lasts as long as the process.
    pub fn new(options: &Options, key: &'static MacKey, reporter: Reporter, reclaim: Reclaim) -> Option<&'static Self> {
        let stream = Stream::default();
        let classes = Classes::new(options)?;
        let heap = meta::place(Self {
            common_checks: classes.common_checks(),
            has_default_checks: classes.common_checks() == Some(Checks::DEFAULT),
            has_sweep: options.is_on(options::Key::Sweep),
            has_contexts: options.is_on(options::Key::Contexts),
            classes,
            options: *options,
            arenas: meta::fill(ARENAS, |_| Arena::default())?,
            pool: Lock::new(pool::Pool::new(stream.generator(key))?),
            holders: meta::zeroed_slice(CLASSES)?,
            large: large::LargeBlocks::new(stream.generator(key))?,
            sub_bags: AddressMap::new()?,
            arenas_used: AtomicUsize::new(0),
            newest: Link::new(),
            shared: Lock::default(),
            guards: guards::Guards::default(),
            limit: limit::Limit::new(options.get(options::Key::Limit)),
            waiting: waiting::Waiting::default(),
            survey: Lock::default(),
            faults: Default::default(),
            key,
            stream,
            reclaim,
            reporter,
        })?;
        Some(heap)
    }

    /// Whether a cache's own attempts do all that the options ask.
    pub fn allows_attempts(&self) -> bool {
        !self.limit.is_set()
    }

    /// Allocates a block without a context, and answers with its address.
    pub fn allocate(&'static self, cache: Option<&mut Cache>, request: Request, call: Call) -> Option<usize> {
        self.allocate_in(cache, None, request, call)
    }

    /// Allocates a block, and answers with its address.
    pub fn allocate_in(
        &'static self,
        mut cache: Option<&mut Cache>,
        context: Option<Context>,
        request: Request,
        call: Call,
    ) -> Option<usize> {
        let class = self.classes.of(request.padded());
        let cost = class.map_or(request.size, class::Class::slot_size);
        if request.size > isize::MAX as usize || !self.limit.charge(cost) {
            return None;
        }
        let attempt = |cache: Option<&mut Cache>| match (class, context) {
            (Some(class), _) => self.allocate_small(cache, context, class, request, call),
            (None, None) => self.allocate_large(request, None, call),
            (None, Some(context)) => {
                self.allocate_large(request, Some(self.with_pens(cache, |cache| cache.large_owner(context))?), call)
            }
        };
        let address = attempt(cache.as_deref_mut()).or_else(|| {
            self.reclaim(cache.as_deref_mut(), request.size.saturating_add(request.align), call)
                .then(|| attempt(cache))?
        });
        if address.is_none() {
            self.limit.refund(cost);
        }
        address
    }

    /// Frees the block at `pointer`, which may be tagged.
    pub fn free(&'static self, cache: Option<&mut Cache>, pointer: usize, claim: Claim, call: Call) {
        let Some(address) = self.admit(pointer, Kind::DoubleFree, || call) else { return };
        match self.find(address) {
            Some(found) => self.free_small(cache, found, address, claim, call),
            None => self.free_large(address, claim, call),
        }
    }

    /// Resizes the block at `pointer`, which may be tagged, if that takes no copying.
    pub fn resize(
        &'static self,
        cache: Option<&mut Cache>,
        pointer: usize,
        claim: Claim,
        size: usize,
        call: Call,
    ) -> Resized {
        let Some(address) = self.admit(pointer, Kind::DoubleFree, || call) else { return Resized::Refused };
        match self.find(address) {
            Some(found) => self.resize_small(found, address, claim, size, call),
            None => self.resize_large(cache, address, claim, size, call),
        }
    }

    /// The size of the live block at `pointer`, which may be tagged.
    pub fn size_of(&self, pointer: usize) -> Option<usize> {
        let address = untag(pointer);
        self.live_block(address).filter(|block| block.address == address).map(|block| block.size)
    }

    /// The live block in whose slot or mapping `address` lies.
    #[inline]
    fn live_block(&self, address: usize) -> Option<Block> {
        match self.find(address) {
            Some(found) => found.slot.block(found.record).filter(|_| found.record.is_live()),
            None => self.large.find(address).filter(|large| large.is_live()).map(|large| large.block()),
        }
    }

    /// Every sub-bag that has memory.
    fn every_sub_bag(&self) -> impl Iterator<Item = &'static SubBag> + use<> {
        core::iter::successors(self.newest.get(), |sub_bag| sub_bag.older).filter(|sub_bag| sub_bag.pages().is_some())
    }

    fn generator(&self) -> Random {
        self.stream.generator(self.key)
    }

    #[cold]
    fn report(&self, fault: Fault, call: Call) {
        self.faults[fault.kind as usize].fetch_add(1, Relaxed);
        (self.reporter)(self, &fault, call);
    }
}

#[cfg(test)]
#[path = "../tests/mod.rs"]
mod tests;
