//! Large slots: mappings that serve a churned size with no system call. As with a small slot, `free` wipes the block,
//! the slot waits for other frees of its size, and all of it is checked before it serves again or goes.
//!
//! A slot that must go is *dissolved*: its last block is then freed as any other large one is, so its delay is never cut short.

use core::iter::successors;

use super::bucket::{Bucket, BucketKey};
use super::damage;
use super::mapping::BlockMapping;
use super::record::{Backing, Large, Stage};
use super::supply::{Lists, Supply};
use crate::heap::list::List;
use crate::heap::request::Request;
use crate::heap::small::class::{LARGEST_SMALL, slots_held_back};
use crate::heap::space::policy;
use crate::options::Key;
use crate::report::Call;
use crate::sys::atomic::Relaxed;

/// One reuse in this many takes its bucket's oldest slot, so that none goes unchecked for long. The others take the newest
/// that has waited long enough, which is likeliest to be in the CPU's cache.
const OLDEST_EVERY: usize = 16;

/// The free slots of all buckets.
#[derive(Default)]
pub struct FreeSlots {
    /// Oldest first.
    by_age: List<Large, 1>,
    bytes: usize,
    reuses: usize,
    /// The bytes by which the heap has grown while there were free slots. It is the clock by which they age.
    growth: usize,
}

impl FreeSlots {
    /// Their bytes.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    fn put(&mut self, large: &'static Large, bucket: &Bucket) {
        large.freed_at.store(self.growth, Relaxed);
        bucket.slots.push_back(large);
        self.by_age.push_back(large);
        self.bytes += large.range().len();
    }

    fn remove(&mut self, large: &'static Large) -> Option<&'static Large> {
        large.bucket.get()?.slots.remove(large);
        self.by_age.remove(large);
        self.bytes -= large.range().len();
        Some(large)
    }

    /// Takes out a slot of `bucket` after which `delay` others have been freed.
    pub fn take(&mut self, bucket: &Bucket, delay: usize) -> Option<&'static Large> {
        let newest = newest_ripe(bucket, delay)?;
        self.reuses += 1;
        self.remove(if self.reuses.is_multiple_of(OLDEST_EVERY) { bucket.slots.first()? } else { newest })
    }

    /// Takes out the oldest of all.
    pub fn take_oldest(&mut self) -> Option<&'static Large> {
        self.remove(self.by_age.first()?)
    }

    /// Counts `fresh` bytes of the heap's growth.
    pub fn note_growth(&mut self, fresh: usize) {
        self.growth = self.growth.wrapping_add(fresh);
    }

    /// Takes out the oldest of all, if the heap has grown much since it was freed.
    pub fn take_abandoned(&mut self) -> Option<&'static Large> {
        let age = |large: &Large| self.growth.wrapping_sub(large.freed_at.load(Relaxed));
        let oldest = self.by_age.first().filter(|oldest| age(oldest) > policy::SLOT_LIFE)?;
        oldest.history.get()?.cool_down();
        self.remove(oldest)
    }
}

fn newest_ripe(bucket: &Bucket, delay: usize) -> Option<&'static Large> {
    successors(bucket.slots.last(), |large| bucket.slots.before(large)).nth(delay)
}

impl Supply {
    /// Whether `request` gets a slot once its size is churned. A page-aligned block gets none: programs protect those and
    /// give advice on them, which only system calls can undo. Nor does any where freed memory is parked.
    pub(super) fn may_have_slot(&self, request: Request, key: BucketKey) -> bool {
        request.padded() > LARGEST_SMALL
            && request.room <= self.slot_limit()
            && key.align == 0
            && self.common.parked.is_none()
            && self.common.retention.cap_for(request.size, 1) != 0
    }

    /// The largest block that may be in a slot; zero if none may.
    pub(super) fn slot_limit(&self) -> usize {
        Some(self.common.options.get(Key::SlotLimit)).filter(|&limit| limit > LARGEST_SMALL).unwrap_or(0)
    }

    /// The frees of its bucket that a slot waits for.
    pub(super) fn delay(&self, key: BucketKey) -> usize {
        slots_held_back(self.common.options, key.len)
    }

    fn slots_cap(&self, lists: &Lists) -> usize {
        let cap = policy::most_in_slots(self.live_bytes()).min(lists.headroom.most_pages());
        cap.max(self.common.retention.bytes())
    }

    /// Counts the free of a block of `large`, and answers whether its mapping is to stay a slot. When many are freed at
    /// once, those that there is no room for are spared their wipe.
    pub(super) fn note_free(&self, large: &Large, mapping: &BlockMapping) -> bool {
        let (Some(bucket), Some(history)) = (large.bucket.get(), large.history.get()) else { return false };
        self.with_lists(|lists| {
            history.note_free();
            mapping.is_slot() && {
                lists.headroom.make_sure_of(lists.held() + mapping.len());
                let has_room = lists.slots.bytes + mapping.len() <= self.slots_cap(lists);
                has_room || newest_ripe(bucket, self.delay(bucket.key)).is_none()
            }
        })
    }

    /// Lists a slot that has been wiped.
    pub(super) fn keep_slot(&self, large: &'static Large) {
        if let Some(bucket) = large.bucket.get() {
            self.with_lists(|lists| lists.slots.put(large, bucket));
        }
    }

    /// Dissolves the oldest slots while there are too many.
    pub(super) fn dissolve_excess(&self, call: Call) {
        self.dissolve_slots(call, |lists| {
            (lists.slots.bytes > self.slots_cap(lists)).then(|| lists.slots.take_oldest())?
        });
    }

    /// The mapping of a free slot that has been taken out of the lists, all zero. Any damage has been reported.
    pub(super) fn open_slot(&self, large: &Large, call: Call) -> Option<BlockMapping> {
        let Backing::Wiped(mapping) = core::mem::take(&mut *large.backing.lock()) else { return None };
        if let Some(fault) = damage::repair_free_slot(large, &mapping) {
            self.common.report(fault, call);
        }
        Some(mapping)
    }

    /// Dissolves slots for as long as `pick` takes one out, and answers with their bytes. Other threads may go on freeing
    /// more, so it stops at the bytes that there were at first.
    pub(super) fn dissolve_slots(&self, call: Call, pick: impl Fn(&mut Lists) -> Option<&'static Large>) -> usize {
        let (most, mut bytes) = (self.in_slots.load(Relaxed), 0);
        while bytes < most
            && let Some(large) = self.with_lists(&pick)
        {
            let Some(mapping) = self.open_slot(large, call) else { continue };
            bytes += mapping.len();
            large.set_stage(Stage::Freed);
            let backing = self.make_inaccessible(large, mapping);
            *large.backing.lock() = backing;
            self.hold_back(large);
        }
        bytes
    }
}
