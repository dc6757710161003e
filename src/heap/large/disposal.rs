//! What becomes of a freed large block's pages and addresses.

use super::bucket::Bucket;
use super::mapping::{BlockMapping, SHORTEST};
use super::record::{Backing, Large, Stage};
use super::supply::{Lists, Supply};
use crate::defence::free_check::first_zero_page;
use crate::heap::space::guards::{COST, Priority};
use crate::heap::space::policy;
use crate::report::Call;
use crate::sys::atomic::Relaxed;
use crate::sys::{Mapping, Readable, Reservation, page_size};

impl Supply {
    /// Makes the memory of the freed block of `large` inaccessible, and answers with what that record is to hold.
    pub(super) fn make_inaccessible(&self, large: &'static Large, mut mapping: BlockMapping) -> Backing {
        let (guards, len) = (&self.common.guards, mapping.len());
        mapping.set_slot(false);
        let is_wanted = self.with_lists(|lists| {
            self.note_held(lists, len);
            mapping.is_movable() && Mapping::can_relocate() && len <= self.cache_cap(lists, len)
        });
        // The next wipe would fault in each page that the program has left alone, so those are released. But where the size
        // recurs the faults come only once, and releasing could happen every time, to pages that were filled with zeros.
        let recurs = large.history.get().is_some_and(Bucket::recurs);
        let releases = is_wanted && !recurs && self.common.retention.bytes() == 0;
        let touched = (releases || policy::alignment_for(len) > page_size()).then(|| survey(large, &mapping));
        if !mapping.is_movable() {
            mapping.cover(guards);
            return Backing::Covered(mapping);
        }
        let Some(addresses) = is_wanted.then(|| self.move_pages(large, &mut mapping)).flatten() else {
            return Backing::Sealed(mapping.into_memory(guards).seal());
        };
        if let Some(touched) = touched.filter(|_| releases) {
            mapping.release_from(touched);
        }
        if self.common.parked.is_some() {
            mapping.scrub(guards);
        }
        if let Some(displaced) = self.with_lists(|lists| lists.page_cache.put(mapping)) {
            displaced.into_memory(guards);
        }
        addresses
    }

    /// Moves a freed block's pages to new addresses, and answers with what its record is to hold.
    fn move_pages(&self, large: &'static Large, mapping: &mut BlockMapping) -> Option<Backing> {
        let is_locked = mapping.prepare_move(&self.common.guards)?;
        if !is_locked {
            return mapping.relocate().map(Backing::Sealed);
        }
        // Addresses that will be parked must not be unmapped even for a moment.
        if self.common.parked.is_some() {
            return None;
        }
        let addresses = mapping.range();
        self.index.forget(large);
        let moved = mapping.relocate_locked();
        if let Ok(None) = moved {
            self.common.guards.refund(COST);
            return Some(Backing::None);
        }
        self.index.register(large, addresses);
        moved.ok()?.map(Backing::Sealed)
    }

    /// Notes that `len` more bytes are about to be held for no block. Parked addresses could not give way to a limit.
    fn note_held(&self, lists: &mut Lists, len: usize) {
        if self.common.parked.is_none() {
            lists.headroom.note_free(lists.held() + part_held(len, policy::held_addresses()));
        }
    }

    /// The most bytes that the page cache may have, with a mapping of `len` bytes among them.
    pub(super) fn cache_cap(&self, lists: &Lists, len: usize) -> usize {
        let cap = lists.page_cache.cap(self.live_bytes()).min(lists.headroom.most_pages());
        self.common.retention.cap_for(len, cap)
    }

    /// Unmaps cached pages for as long as `pick` names some, given the bytes so far. Answers with the bytes.
    fn uncache(&self, mut pick: impl FnMut(&mut Lists, usize) -> Option<BlockMapping>) -> usize {
        let mut bytes = 0;
        while self.cached() != 0
            && let Some(mapping) = self.with_lists(|lists| pick(lists, bytes))
        {
            bytes += mapping.into_memory(&self.common.guards).range().len();
        }
        bytes
    }

    /// Gives up idle pages in exchange for `fresh` bytes of others, and answers with the bytes.
    pub fn release_for_growth(&self, fresh: usize, call: Call) -> usize {
        if self.in_slots.load(Relaxed) != 0 {
            self.with_lists(|lists| lists.slots.note_growth(fresh));
            self.dissolve_slots(call, |lists| lists.slots.take_abandoned());
        }
        let kept = self.common.retention.bytes();
        self.uncache(|lists, done| (done < fresh).then(|| lists.page_cache.give_way(fresh - done, kept))?)
    }

    /// Gives up all free slots and cached pages, and answers with the bytes.
    pub fn release_all(&self, call: Call) -> usize {
        self.dissolve_slots(call, |lists| lists.slots.take_oldest()).max(self.empty_page_cache())
    }

    /// Unmaps all cached pages, and answers with the bytes.
    pub fn empty_page_cache(&self) -> usize {
        self.uncache(|lists, _| lists.page_cache.give_way(usize::MAX, 0))
    }

    /// Takes back the record of a freed block, whose backing is not locked.
    pub fn recycle(&self, large: &'static Large, call: Call) {
        if large.is(Stage::Wiped) {
            self.keep_slot(large);
        } else {
            self.hold_back(large);
        }
        self.dissolve_excess(call);
    }

    /// Keeps a freed block's addresses from reuse: for a while, or until they are unparked. Its backing is not locked.
    pub fn hold_back(&self, large: &'static Large) {
        self.uncache(|lists, _| {
            let cap = self.cache_cap(lists, 0);
            lists.page_cache.take_excess(cap)
        });
        if let Some(parked) = &self.common.parked {
            parked.fetch_add(large.range().len(), Relaxed);
            return large.set_stage(Stage::Parked);
        }
        let most = self.lists.lock().headroom.most_addresses();
        if large.range().len() > most
            && let Backing::Sealed(reservation) = &mut *large.backing.lock()
        {
            let head = part_held(large.range().len(), most);
            self.index.shorten(large, head);
            reservation.truncate(head);
        }
        let admit = || self.lists.lock().quarantine.admit(large, most, &self.common.secrets);
        core::iter::from_fn(admit).for_each(|evicted| self.reuse(evicted));
    }

    /// Holds back the addresses that the block of `moved` has left, as if it had been freed there.
    pub(super) fn hold_back_left(&self, moved: &Large, left: Reservation) {
        if !self.common.guards.spend(Priority::LargeGuard) {
            return;
        }
        let Some(record) = self.new_record(None) else { return self.common.guards.refund(COST) };
        self.with_lists(|lists| self.note_held(lists, left.range().len()));
        record.set_block(moved.block().address, moved.block().size);
        self.index.register(record, left.range());
        *record.backing.lock() = Backing::Sealed(left);
        self.hold_back(record);
    }

    /// Lets the addresses of a block that has been held back serve again.
    pub fn reuse(&self, large: &'static Large) {
        if matches!(*large.backing.lock(), Backing::Covered(_)) {
            self.list_packed(large);
        } else {
            self.discard(large);
        }
    }

    /// Unmaps whatever a record that is in no list holds, and keeps the record.
    pub(super) fn discard(&self, large: &'static Large) {
        self.index.forget(large);
        let backing = core::mem::take(&mut *large.backing.lock());
        match backing {
            Backing::Sealed(_) => self.common.guards.refund(COST),
            Backing::Covered(mapping) => drop(mapping.into_memory(&self.common.guards)),
            Backing::None | Backing::Live(_) | Backing::Wiped(_) => {}
        }
        large.set_stage(Stage::Freed);
        self.lists.lock().unused.push_front(large);
    }

    /// Gives up a record and a mapping that could not be made into a block.
    pub(super) fn abandon(&self, large: &'static Large, mapping: BlockMapping) {
        self.common.guards.refund(if mapping.is_movable() { COST } else { 0 });
        *large.backing.lock() = Backing::Covered(mapping);
        self.discard(large);
    }
}

impl Lists {
    /// The bytes of address space that are held here for no block.
    pub(super) fn held(&self) -> usize {
        self.quarantine.bytes() + self.page_cache.bytes() + self.slots.bytes()
    }
}

/// The part of `len` freed bytes that a quarantine of `most` holds: all, or else the head, where most stale pointers point.
fn part_held(len: usize, most: usize) -> usize {
    if len <= most { len } else { (most / 2).max(SHORTEST).next_multiple_of(page_size()).min(len) }
}

/// The offset in its mapping up to which the program has written to every page of a freed block. Its bucket learns from that.
fn survey(large: &Large, mapping: &BlockMapping) -> usize {
    let Some(usable) = mapping.usable() else { return 0 };
    let touched = first_zero_page(usable).unwrap_or(usable.len());
    if let Some(bucket) = large.history.get() {
        bucket.note_filled(policy::is_filled(touched, large.block().size));
    }
    page_size() + touched
}
