//! Buckets: large requests that can use one another's mappings, and what the program has done with those so far.
//!
//! A bucket is never freed. It changes under the supply's lock, and is atomic only so as to be shared.

use core::iter::successors;

use super::record::Large;
use crate::heap::list::List;
use crate::sys::atomic::{AtomicBool, AtomicUsize, Relaxed};
use crate::sys::{Link, meta, mix, page_size};

const CHAINS: usize = 512;
/// A size recurs once this many of its allocations have each followed a free.
const RECURRING: usize = 2;
/// It is churned after this many. Until then its freed blocks fault, which is worth a few hundred system calls.
const CHURNED: usize = 32;
/// After a structure has been torn down, only this many allocations count as following its frees.
const MOST_UNMATCHED: usize = 256;

/// What requests must share to be in one bucket.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct BucketKey {
    /// The length of a mapping that suits them all.
    pub len: usize,
    /// Their alignment, or zero if that is under a page.
    pub align: usize,
    /// Names the only requests that may reuse their addresses, or is zero.
    pub group: usize,
    /// Whether they are for slots.
    pub is_slot: bool,
}

impl BucketKey {
    /// The key for a mapping of `len` bytes. There are four lengths to a doubling.
    pub fn new(len: usize, align: usize, group: usize) -> Option<Self> {
        let len = len.checked_next_multiple_of((len.checked_next_power_of_two()? / 8).max(page_size()))?;
        Some(Self { len, align: if align < page_size() { 0 } else { align }, group, is_slot: false })
    }

    /// The key for a slot with `room` bytes. Each bucket holds some slots back, so there is only one to a doubling; the pages
    /// that a slot's blocks leave alone cost nothing.
    pub fn for_slot(self, room: usize) -> Self {
        // It has two guards, a page for the offset and one for the canary.
        Self { len: room.next_power_of_two() + 4 * page_size(), is_slot: true, ..self }
    }
}

/// What is to be expected of a new block, from its bucket's past.
#[derive(Clone, Copy, Default)]
pub struct Forecast {
    /// It takes the place of one that was freed, as others have before it.
    pub recurs: bool,
    /// So many have that its size is worth a slot.
    pub is_churned: bool,
    /// It recurs, and the program wrote to nearly every page of the last one.
    pub will_be_filled: bool,
}

/// The requests that have one key.
pub struct Bucket {
    /// That key.
    pub key: BucketKey,
    /// Its packed mappings that are free.
    pub packed: List<Large>,
    /// Its free slots, oldest first.
    pub slots: List<Large>,
    /// The frees that no allocation has followed yet.
    unmatched: AtomicUsize,
    /// The allocations that have followed a free.
    repeats: AtomicUsize,
    was_filled: AtomicBool,
    next: Option<&'static Bucket>,
}

impl Bucket {
    /// Counts an allocation.
    pub fn note_allocation(&self) -> Forecast {
        let follows_a_free = self.unmatched.load(Relaxed) != 0;
        if follows_a_free {
            self.unmatched.store(self.unmatched.load(Relaxed) - 1, Relaxed);
            self.repeats.store((self.repeats.load(Relaxed) + 1).min(CHURNED), Relaxed);
        }
        let recurs = follows_a_free && self.recurs();
        let is_churned = self.repeats.load(Relaxed) == CHURNED;
        Forecast { recurs, is_churned, will_be_filled: recurs && self.was_filled.load(Relaxed) }
    }

    /// Counts a free.
    pub fn note_free(&self) {
        self.unmatched.store((self.unmatched.load(Relaxed) + 1).min(MOST_UNMATCHED), Relaxed);
    }

    /// Notes whether the program had filled the block that it has just freed.
    pub fn note_filled(&self, was_filled: bool) {
        self.was_filled.store(was_filled, Relaxed);
    }

    /// Notes that the program has stopped churning this size.
    pub fn cool_down(&self) {
        self.repeats.store(self.repeats.load(Relaxed).min(RECURRING), Relaxed);
    }

    /// Whether blocks of this size come and go.
    pub fn recurs(&self) -> bool {
        self.repeats.load(Relaxed) >= RECURRING
    }
}

/// A hash table of every bucket.
pub struct Buckets(&'static [Link<Bucket>; CHAINS]);

impl Buckets {
    /// An empty table.
    pub fn new() -> Option<Self> {
        Some(Self(meta::zeroed()?))
    }

    /// The bucket for `key`, which is made if need be.
    pub fn get_or_make(&mut self, key: BucketKey) -> Option<&'static Bucket> {
        let first = &self.0[(mix(mix(mix(0, key.len), key.align), key.group) >> 40) as usize % CHAINS];
        if let Some(bucket) = chain(first).find(|bucket| bucket.key == key) {
            return Some(bucket);
        }
        let bucket = meta::place(Bucket {
            key,
            packed: List::default(),
            slots: List::default(),
            unmatched: AtomicUsize::new(0),
            repeats: AtomicUsize::new(0),
            was_filled: AtomicBool::new(false),
            next: first.get(),
        })?;
        first.set(Some(bucket));
        Some(bucket)
    }

    /// Every bucket.
    pub fn all(&self) -> impl Iterator<Item = &'static Bucket> + use<> {
        self.0.iter().flat_map(chain)
    }
}

fn chain(first: &Link<Bucket>) -> impl Iterator<Item = &'static Bucket> + use<> {
    successors(first.get(), |bucket| bucket.next)
}
