//! The core: all policy for blocks and pages, in safe code. `docs/design.md` explains the words used here.
//!
//! A heap and its caches are plain values, so tests can make their own. Locks are taken in this order:
//! a large block's own, the registry of caches, an arena, the pool, the large blocks' lists, metadata.
#![forbid(unsafe_code)]

pub mod cache;
pub mod common;
pub mod large;
pub mod list;
pub mod lookup;
pub mod request;
pub mod small;
pub mod space;

use cache::thread::Cache;
use common::{Common, Reporter, Reuse};
use large::blocks::LargeBlocks;
use large::record::Large;
use lookup::Location;
use request::{Claim, Request, Resized};
use small::blocks::SmallBlocks;
use small::sub_bag::{FreeRoute, FreeSlot};
use small::{damage, refill, resize};
use space::policy::Pressure;

use crate::options::Options;
use crate::report::Call;
use crate::sys::{Baseline, Disowned, MacKey, meta};

/// Small blocks, large blocks, and what they share.
pub struct Heap {
    /// What they share.
    pub common: &'static Common,
    /// Blocks of up to 64 KiB.
    pub small: SmallBlocks,
    /// Larger ones.
    pub large: LargeBlocks,
}

/// The memory of a block that has been checked and ended, and that nothing can reuse until it is recycled.
pub enum Retired {
    /// A slot.
    Small(FreeSlot),
    /// A mapping.
    Large(&'static Large),
}

impl Heap {
    /// Makes a heap, which lasts as long as the process.
    pub fn new(options: &Options, reuse: Reuse, key: &'static MacKey, reporter: Reporter) -> Option<&'static Self> {
        let common = Common::new(options, reuse, key, reporter)?;
        Some(meta::place(Self { common, small: SmallBlocks::new(common)?, large: LargeBlocks::new(common)? })?)
    }

    /// Allocates a block, and answers with its address.
    pub fn allocate(&self, cache: Option<&mut Cache>, request: Request, call: Call) -> Option<usize> {
        match (self.common.classes.of(request.padded()), cache) {
            (None, _) => self.large.allocate(request, 0, call),
            (Some(class), Some(cache)) => cache.allocate(class, request, call),
            (Some(class), None) => {
                let arena = self.small.least_busy(0);
                let slot =
                    damage::first_sound(self.common, || refill::take_one(&self.small, arena, class, call), call)?;
                self.small.allocate_in_slot(None, class, slot, self.common.secrets.draw(), request)
            }
        }
    }

    /// Checks a block and ends it. Every fault is reported, and only one that leaves no block to free fails.
    pub fn retire(&self, cache: Option<&Cache>, disowned: &mut Disowned, claim: Claim, call: Call) -> Option<Retired> {
        let Some(slot) = self.small.find(disowned.pointer()) else {
            return self.large.retire(disowned, claim, call).map(Retired::Large);
        };
        let live = damage::examine(self.common, slot, disowned, claim, call)?;
        self.small.retire(cache.map(|cache| cache.tallies), live, call).map(Retired::Small)
    }

    /// Sends a retired block's memory on its way to being reused.
    pub fn recycle(&self, cache: Option<&mut Cache>, retired: Retired, call: Call) {
        match retired {
            Retired::Large(large) => self.large.supply.recycle(large, call),
            Retired::Small(slot) => match (slot.slot().array().route(), cache) {
                (FreeRoute::Cache(class), Some(cache)) => cache.keep(class, slot, call),
                (FreeRoute::Cache(class), None) => {
                    refill::flush(&self.small, self.small.least_busy(0), class, &mut [Some(slot)], false, call);
                }
                (FreeRoute::SubBag, _) => refill::return_freed(&self.small, &mut [Some(slot)], call),
            },
        }
    }

    /// Checks a block, and resizes it if that takes no copying. `reclaim_addresses` is asked when the system
    /// refuses so many bytes, and answers whether to try again.
    pub fn resize(
        &self,
        disowned: &mut Disowned,
        claim: Claim,
        size: usize,
        call: Call,
        reclaim_addresses: impl FnOnce(usize) -> bool,
    ) -> Resized {
        let address = disowned.pointer();
        let Some(slot) = self.small.find(address) else {
            return self.large.resize(disowned, claim, size, call, reclaim_addresses);
        };
        let Some(live) = damage::examine(self.common, slot, disowned, claim, call) else { return Resized::Refused };
        let (class, place) = (slot.array().class, live.place());
        if !resize::fits(&live, size) {
            return Resized::MustMove(place.size);
        }
        let atomic = self.common.classes.plan(class).checks.atomic;
        if resize::resize(Baseline, self.common.secrets.key, atomic, live, size).is_none() {
            damage::freed_twice(self.common, slot, call);
            return Resized::Refused;
        }
        self.small.count(None, class, 0, size as isize - place.size as isize);
        Resized::To(address)
    }

    /// The slot or the large block's mapping in which `address` lies. It takes no lock.
    #[inline]
    pub fn locate(&self, address: usize) -> Option<Location> {
        self.small.find(address).map(Location::Slot).or_else(|| self.large.index.find(address).map(Location::Large))
    }

    /// Releases idle memory in exchange for the fresh pages that have lately been taken. No lock may be held.
    #[inline]
    pub fn release_for_growth(&self, call: Call) {
        if let Some(fresh) = self.common.take_fresh() {
            self.small
                .release_for_growth(fresh.saturating_sub(self.large.supply.release_for_growth(fresh, call)), call);
        }
    }

    /// Gives back all free memory that no cache holds, and address space as `pressure` calls for. Answers whether
    /// there was any memory.
    pub fn trim(&self, pressure: Pressure, call: Call) -> bool {
        refill::drain_arenas(&self.small, call);
        let released = self.small.release_all(call) + self.large.supply.release_all(call);
        self.large.unmap_room();
        self.large.supply.unmap_spares(pressure);
        let mut pool = self.small.pool.lock();
        space::reclaim::unmap_spares(&mut pool, pressure);
        if pressure == Pressure::Trim {
            space::reclaim::release_metadata(&mut pool);
        }
        released != 0
    }

    /// The bytes of address space that blocks have or may get.
    pub fn mapped(&self) -> usize {
        self.small.pool.lock().frontier.mapped + self.large.index.mapped() + self.large.supply.cached()
    }

    /// Whether the system would refuse `wanted` bytes even if the heap gave up all that it has.
    pub fn is_hopeless(&self, wanted: usize) -> bool {
        let held = self.mapped();
        wanted > held && !self.large.has_room_for(wanted - held)
    }

    /// Keeps other threads out of everything shared, before a fork. This one may still allocate.
    pub fn freeze(&self) {
        self.small.freeze();
        self.large.freeze();
    }

    /// Ends [`Self::freeze`]. A child keeps the key, so that its canaries stay valid, and gets random streams of its own.
    pub fn thaw(&self, in_child: bool) {
        self.common.secrets.fork(in_child);
        self.large.thaw();
        self.small.thaw(in_child);
    }
}
