//! Where large blocks' mappings come from, and what becomes of their pages and addresses after they are freed.

use super::body::{Body, SHORTEST};
use super::index::Index;
use super::page_cache::PageCache;
use super::quarantine::AddressQuarantine;
use super::record::{Home, Large, Stage};
use crate::heap::common::Common;
use crate::heap::list::List;
use crate::heap::space::guards::{COST, Need};
use crate::heap::space::policy::{Pressure, SpareAddresses, held_addresses};
use crate::heap::space::reclaim::run_from;
use crate::sys::atomic::{AtomicUsize, Relaxed};
use crate::sys::{Lock, Mapping, Reservation, meta, mix, page_size};

const KEPT_LISTS: usize = 512;

/// What the lock guards.
pub struct Lists {
    page_cache: PageCache,
    quarantine: AddressQuarantine,
    /// Records that hold nothing.
    unused: List<Large>,
    /// Kept mappings that are free, by a hash of their length and group.
    kept: &'static [List<Large>],
    /// The bytes of those that have no group.
    spare: SpareAddresses,
}

impl Lists {
    fn kept(&self, len: usize, group: usize) -> &'static List<Large> {
        &self.kept[(mix(mix(0, len), group) >> 40) as usize % KEPT_LISTS]
    }

    /// Lists a free kept mapping, or takes it off its list.
    fn set_listed(&mut self, large: &'static Large, listed: bool) {
        let (len, group) = (large.range().len(), large.group.load(Relaxed));
        if listed {
            self.kept(len, group).push_front(large)
        } else {
            self.kept(len, group).remove(large)
        }
        if group == 0 {
            large.set_stage(if listed { Stage::Spare } else { Stage::Freed });
            self.spare.add(if listed { len as isize } else { -(len as isize) });
        }
    }
}

/// Kept mappings come in four lengths to a doubling, so that freed ones suit later blocks.
fn kept_len(len: usize) -> Option<usize> {
    len.checked_next_multiple_of((len.checked_next_power_of_two()? / 8).max(page_size()))
}

/// All that is not a live block.
pub struct Supply {
    pub(super) common: &'static Common,
    pub(super) index: &'static Index,
    /// The page cache's bytes, for reading without the lock.
    pub cached: AtomicUsize,
    pub(super) lists: Lock<Lists>,
}

impl Supply {
    /// Nothing yet.
    pub(super) fn new(common: &'static Common, index: &'static Index) -> Option<Self> {
        let (page_cache, kept) = (PageCache::new()?, meta::fill(KEPT_LISTS, |_| List::default())?);
        let (quarantine, unused, spare) = Default::default();
        let lists = Lock::new(Lists { page_cache, quarantine, unused, kept, spare });
        Some(Self { common, index, cached: AtomicUsize::new(0), lists })
    }

    /// A record that holds nothing.
    fn new_record(&self, group: usize) -> Option<&'static Large> {
        let lists = self.lists.lock();
        let large = lists.unused.pop_front().or_else(|| self.index.add(self.common.next_number()))?;
        large.group.store(group, Relaxed);
        Some(large)
    }

    /// A record, and a mapping of at least `len` bytes that `group` may have, with no usable pages yet.
    pub(super) fn acquire_mapping(&self, len: usize, align: usize, group: usize) -> Option<(&'static Large, Body)> {
        if let Some(kept) = self.take_kept(kept_len(len)?, align, group) {
            return Some(kept);
        }
        let (guards, large) = (&self.common.guards, self.new_record(group)?);
        let is_own = group == 0 && guards.spend(Need::OwnMapping);
        let recycled = (is_own && align <= page_size()).then(|| self.recycled(len)).flatten();
        let body = recycled.or_else(|| {
            Body::new(if is_own { len } else { kept_len(len)? }, align, is_own).inspect(|_| self.common.note_fresh(len))
        });
        if body.is_none() {
            guards.refund(usize::from(is_own) * COST);
            self.discard(large);
        }
        Some((large, body?))
    }

    /// A free kept mapping of `len` bytes that `group` may have, whose usable pages meet `align`.
    fn take_kept(&self, len: usize, align: usize, group: usize) -> Option<(&'static Large, Body)> {
        let aligned = |large: &Large| (large.range().start + page_size()).is_multiple_of(align);
        let suits = |large: &Large| large.range().len() == len && large.group.load(Relaxed) == group && aligned(large);
        let mut lists = self.lists.lock();
        let large = lists.kept(len, group).iter().find(|large| suits(large))?;
        lists.set_listed(large, false);
        drop(lists);
        let Home::Covered(mut body) = core::mem::take(&mut *large.home.lock()) else { return None };
        if body.uncover(&self.common.guards) {
            return Some((large, body));
        }
        *large.home.lock() = Home::Covered(body);
        self.reuse(large);
        None
    }

    /// Cached pages, in a mapping of `len` bytes or up to twice that.
    fn recycled(&self, len: usize) -> Option<Body> {
        let mut body = self.with_page_cache(|cache| cache.take(len))?;
        if body.pages().len() / 2 > len {
            body.truncate(len);
        }
        if body.pages().len() < len && body.grow(len, &self.common.guards).is_err() {
            body.into_mapping(&self.common.guards);
            return None;
        }
        Some(body)
    }

    /// Makes a freed block's memory inaccessible, and answers with what its record is to hold.
    pub(super) fn vacate(&self, mut body: Body) -> Home {
        let guards = &self.common.guards;
        if !body.is_own {
            body.cover(guards);
            return Home::Covered(body);
        }
        let wanted = Mapping::can_relocate() && self.with_page_cache(|cache| cache.wants(body.pages().len()));
        let Some(addresses) = wanted.then(|| body.recycle(guards)).flatten() else {
            return Home::Sealed(body.into_mapping(guards).seal());
        };
        if self.common.parked.is_some() {
            body.scrub(guards);
        }
        self.with_page_cache(|cache| cache.put(body)).map(|oldest| oldest.into_mapping(guards));
        self.uncache(|cache, _| cache.excess());
        Home::Sealed(addresses)
    }

    fn with_page_cache<R>(&self, work: impl FnOnce(&mut PageCache) -> R) -> R {
        let mut lists = self.lists.lock();
        let result = work(&mut lists.page_cache);
        self.cached.store(lists.page_cache.bytes, Relaxed);
        result
    }

    /// Unmaps cached pages for as long as `pick` names some, and answers with the bytes.
    fn uncache(&self, mut pick: impl FnMut(&mut PageCache, usize) -> Option<Body>) -> usize {
        let mut bytes = 0;
        while self.cached() != 0
            && let Some(body) = self.with_page_cache(|cache| pick(cache, bytes))
        {
            bytes += body.into_mapping(&self.common.guards).pages().len();
        }
        bytes
    }

    /// Gives up cached pages in exchange for `fresh` bytes of others, and answers with the bytes.
    pub fn make_room(&self, fresh: usize) -> usize {
        self.uncache(|cache, done| (done < fresh).then(|| cache.give_way(fresh - done))?)
    }

    /// The bytes in the page cache.
    pub fn cached(&self) -> usize {
        self.cached.load(Relaxed)
    }

    /// Keeps a freed block's addresses from reuse: for a while, or until they are unparked. Its home is not locked.
    pub fn hold_back(&self, large: &'static Large) {
        if let Some(parked) = &self.common.parked {
            parked.fetch_add(large.range().len(), Relaxed);
            return large.set_stage(Stage::Parked);
        }
        let most = held_addresses();
        if large.range().len() > most
            && let Home::Sealed(reservation) = &mut *large.home.lock()
        {
            // Stale pointers mostly point to a block's head.
            let head = (most / 2).max(SHORTEST).next_multiple_of(page_size()).min(large.range().len());
            self.index.shorten(large, head);
            reservation.truncate(head);
        }
        let admit = || self.lists.lock().quarantine.admit(large, &self.common.secrets);
        core::iter::from_fn(admit).for_each(|evicted| self.reuse(evicted));
    }

    /// Holds back the addresses that the block of `moved` has left, as if it had been freed there.
    pub(super) fn hold_back_left(&self, moved: &Large, left: Reservation) {
        if !self.common.guards.spend(Need::LargeGuard) {
            return;
        }
        let Some(ghost) = self.new_record(0) else { return self.common.guards.refund(COST) };
        ghost.set_block(moved.block().address, moved.block().size);
        self.index.register(ghost, left.range());
        *ghost.home.lock() = Home::Sealed(left);
        self.hold_back(ghost);
    }

    /// Lets the addresses of a block that has been held back serve again.
    pub fn reuse(&self, large: &'static Large) {
        if matches!(*large.home.lock(), Home::Covered(_)) {
            self.lists.lock().set_listed(large, true);
            return self.unmap_spares(Pressure::Routine);
        }
        self.discard(large);
    }

    /// Unmaps whatever a record that is in no list holds, and keeps the record.
    fn discard(&self, large: &'static Large) {
        self.index.forget(large);
        let home = core::mem::take(&mut *large.home.lock());
        match home {
            Home::Sealed(_) => self.common.guards.refund(COST),
            Home::Covered(body) => drop(body.into_mapping(&self.common.guards)),
            Home::None | Home::Live(_) => {}
        }
        self.lists.lock().unused.push_front(large);
    }

    /// Gives up a record and a mapping that could not be made into a block.
    pub(super) fn abandon(&self, large: &'static Large, body: Body) {
        self.common.guards.refund(usize::from(body.is_own) * COST);
        *large.home.lock() = Home::Covered(body);
        self.discard(large);
    }

    /// Unmaps the free kept mappings of a group other than 0, which so loses its hold on their addresses.
    pub fn unmap_kept(&self, group: usize) {
        let (mut lists, doomed) = (self.lists.lock(), List::<Large>::default());
        for list in lists.kept {
            while let Some(large) = list.iter().find(|large| large.group.load(Relaxed) == group) {
                lists.set_listed(large, false);
                doomed.push_back(large);
            }
        }
        drop(lists);
        core::iter::from_fn(|| doomed.pop_front()).for_each(|large| self.discard(large));
    }

    /// Unmaps runs of kept mappings that any request may have, as far as `pressure` calls for. A refusal ends the quarantine.
    pub fn unmap_spares(&self, pressure: Pressure) {
        if pressure == Pressure::Refused {
            let evict = || self.lists.lock().quarantine.evict(&self.common.secrets);
            core::iter::from_fn(evict).for_each(|large| self.reuse(large));
        }
        let (mut lists, doomed) = (self.lists.lock(), List::<Large>::default());
        let Some(shortest) = lists.spare.due(self.index.mapped(), pressure) else { return };
        let spare_at = |address| self.index.find(address).filter(|large| large.is(Stage::Spare));
        for first in self.index.every().filter(|large| large.is(Stage::Spare)) {
            let run = run_from(first.range().start, |address| spare_at(address).map(Large::range));
            let mut next = run.filter(|run| run.len() >= shortest).map(|_| first);
            while let Some(large) = next {
                next = spare_at(large.range().end);
                lists.set_listed(large, false);
                doomed.push_back(large);
            }
        }
        drop(lists);
        core::iter::from_fn(|| doomed.pop_front()).for_each(|large| self.discard(large));
    }
}
