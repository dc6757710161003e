//! Where large blocks' mappings come from: a free slot, a free packed mapping, the page cache or the kernel, in that order.
//!
//! `disposal.rs` takes them back. A record that is in none of the lists here belongs to the thread that took it out.

use super::blocks::Placement;
use super::bucket::{Bucket, BucketKey, Buckets, Forecast};
use super::index::Index;
use super::mapping::BlockMapping;
use super::page_cache::PageCache;
use super::quarantine::AddressQuarantine;
use super::record::Large;
use super::slots::FreeSlots;
use crate::heap::common::Common;
use crate::heap::list::List;
use crate::heap::request::Request;
use crate::heap::space::guards::{COST, Priority};
use crate::heap::space::headroom::Headroom;
use crate::heap::space::policy::{SpareAddresses, alignment_for};
use crate::report::Call;
use crate::sys::atomic::{AtomicUsize, Relaxed};
use crate::sys::{Lock, page_size};

/// What the lock guards.
pub struct Lists {
    pub(super) buckets: Buckets,
    pub(super) slots: FreeSlots,
    pub(super) page_cache: PageCache,
    pub(super) quarantine: AddressQuarantine,
    /// Records that hold nothing.
    pub(super) unused: List<Large>,
    /// The bytes of the free packed mappings that have no group.
    pub(super) spare: SpareAddresses,
    pub(super) headroom: Headroom,
}

/// All that is not a live block.
pub struct Supply {
    pub(super) common: &'static Common,
    pub(super) index: &'static Index,
    /// The bytes in the page cache, for reading without the lock.
    pub cached: AtomicUsize,
    /// Those in free slots.
    pub(super) in_slots: AtomicUsize,
    /// The live blocks, their bytes, and the bytes of the pages that they lie on.
    pub live: [AtomicUsize; 3],
    pub(super) lists: Lock<Lists>,
}

/// A record and a mapping for a new block.
pub type Acquired = (&'static Large, BlockMapping);

impl Supply {
    /// Nothing yet.
    pub(super) fn new(common: &'static Common, index: &'static Index) -> Option<Self> {
        let lists = Lock::new(Lists {
            buckets: Buckets::new()?,
            slots: FreeSlots::default(),
            page_cache: PageCache::default(),
            quarantine: AddressQuarantine::default(),
            unused: List::default(),
            spare: SpareAddresses::default(),
            headroom: Headroom::default(),
        });
        let (cached, in_slots, live) = Default::default();
        Some(Self { common, index, cached, in_slots, live, lists })
    }

    /// Lends `work` the lists, and then publishes their sizes.
    pub(super) fn with_lists<R>(&self, work: impl FnOnce(&mut Lists) -> R) -> R {
        let mut lists = self.lists.lock();
        let result = work(&mut lists);
        self.cached.store(lists.page_cache.bytes(), Relaxed);
        self.in_slots.store(lists.slots.bytes(), Relaxed);
        result
    }

    /// The bytes in the page cache.
    pub fn cached(&self) -> usize {
        self.cached.load(Relaxed)
    }

    /// The bytes in live blocks.
    pub(super) fn live_bytes(&self) -> usize {
        self.live[1].load(Relaxed)
    }

    /// A record that holds nothing.
    pub(super) fn new_record(&self, bucket: Option<&'static Bucket>) -> Option<&'static Large> {
        let lists = self.lists.lock();
        let large = lists.unused.pop_front().or_else(|| self.index.add(self.common.next_number()))?;
        large.bucket.set(bucket);
        Some(large)
    }

    /// A mapping of at least `len` bytes for `request`. Only a slot has usable pages yet.
    pub(super) fn acquire(&self, len: usize, request: Request, placement: Placement, call: Call) -> Option<Acquired> {
        let key = BucketKey::new(len, request.align, placement.group)?;
        let may_have_slot = placement.may_be_slot && self.may_have_slot(request, key);
        let (history, forecast, slots, free_slot) = self.with_lists(|lists| {
            let history = lists.buckets.get_or_make(key)?;
            let forecast = history.note_allocation();
            let wants_slot = may_have_slot && forecast.is_churned;
            let slots = wants_slot.then(|| lists.buckets.get_or_make(key.for_slot(request.room))).flatten();
            let free_slot = slots.and_then(|slots| lists.slots.take(slots, self.delay(slots.key)));
            Some((history, forecast, slots, free_slot))
        })?;
        // Whoever asks for zeros may well leave most of them alone.
        let wants_huge_pages = forecast.will_be_filled && !request.zeroed && alignment_for(len) > page_size();
        // While a structure of many such blocks is being built, new slots would have no use.
        let (bucket, len) = slots.filter(|_| forecast.recurs).map_or((history, len), |slots| (slots, slots.key.len));
        let (large, mut mapping) = match free_slot {
            Some(large) => (large, self.open_slot(large, call)?),
            None => self.take_packed(bucket).or_else(|| self.map(bucket, len, forecast, wants_huge_pages))?,
        };
        large.history.set(Some(history));
        if bucket.key.is_slot && mapping.is_movable() {
            // Cached pages may come with more, which would put the second guard far off.
            mapping.truncate(bucket.key.len);
        }
        mapping.set_slot(free_slot.is_some() || bucket.key.is_slot);
        mapping.choose_huge_pages(wants_huge_pages);
        Some((large, mapping))
    }

    /// A mapping at addresses that no block has had lately, with cached pages if there are any that suit.
    fn map(&self, bucket: &'static Bucket, len: usize, forecast: Forecast, wants_huge_pages: bool) -> Option<Acquired> {
        let (guards, key, large) = (&self.common.guards, bucket.key, self.new_record(Some(bucket))?);
        let priority = if forecast.recurs { Priority::RecurringMapping } else { Priority::MovableMapping };
        let is_movable = key.group == 0 && guards.spend(priority);
        let cached =
            (is_movable && key.align <= page_size()).then(|| self.take_cached(len, forecast, wants_huge_pages));
        let mapping = cached.flatten().or_else(|| {
            let mapping = BlockMapping::new(if is_movable { len } else { key.len }, key.align, is_movable)?;
            // A block that takes another's place is no growth of the heap.
            if !forecast.recurs {
                self.common.note_fresh(len);
            }
            Some(mapping)
        });
        if mapping.is_none() {
            guards.refund(if is_movable { COST } else { 0 });
            self.discard(large);
        }
        Some((large, mapping?))
    }

    /// Cached pages, in a mapping of `len` bytes or a little more.
    fn take_cached(&self, len: usize, forecast: Forecast, wants_huge_pages: bool) -> Option<BlockMapping> {
        let mut mapping = self.with_lists(|lists| {
            if forecast.recurs {
                lists.page_cache.earn(len, self.live_bytes());
            }
            let cap = self.cache_cap(lists, len);
            // A mapping that grows may move, which would break up its huge pages.
            lists.page_cache.take(len, cap, forecast.recurs, !wants_huge_pages)
        })?;
        if !PageCache::fits(mapping.len(), len) {
            mapping.truncate(len);
        }
        if mapping.len() < len && mapping.grow(len, &self.common.guards).is_err() {
            mapping.into_memory(&self.common.guards);
            return None;
        }
        Some(mapping)
    }
}
