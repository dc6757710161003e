//! The freed slots that a class holds back, oldest out first.

use core::ops::Range;

use super::sub_bag::{Batch, Free};
use crate::sys::meta;

/// A slot is due for the patrol when this many have been freed after it: by then most stale writes have
/// come, and it is still in the CPU's cache. In a short quarantine it is half of those held back instead.
const PATROL_AGE: usize = 24;

/// A ring. A slot is ripe for reuse once `least` others have come in after it.
pub struct Quarantine {
    slots: &'static mut Batch,
    oldest: usize,
    len: usize,
    least: usize,
    /// The newest slots, which have not been patrolled.
    unpatrolled: usize,
    /// How far from the oldest the patrol's walk has got.
    walked: usize,
}

impl Quarantine {
    /// An empty quarantine that holds back `least` slots, with room for `more` that are ripe.
    pub fn new(least: usize, more: usize) -> Option<Self> {
        Some(Self { slots: meta::zeroed_slice(least + more)?, oldest: 0, len: 0, least, unpatrolled: 0, walked: 0 })
    }

    /// The place that lies `steps` after the oldest's, which is at most once round.
    #[inline(always)]
    fn place(&self, steps: usize) -> usize {
        let place = self.oldest + steps;
        if place >= self.slots.len() { place - self.slots.len() } else { place }
    }

    /// The places of `count` slots that start `steps` after the oldest, in two runs since they may wrap.
    #[inline(always)]
    fn places(&self, steps: usize, count: usize) -> [Range<usize>; 2] {
        let first = self.place(steps);
        let end = self.slots.len().min(first + count);
        [first..end, 0..first + count - end]
    }

    #[inline(always)]
    fn swap(&mut self, steps: usize, batch: &mut Batch) {
        let [upper, lower] = self.places(steps, batch.len());
        let (head, tail) = batch.split_at_mut(upper.len());
        self.slots[upper].swap_with_slice(head);
        self.slots[lower].swap_with_slice(tail);
    }

    /// Takes in a batch that is full, and no longer than the room for ripe slots. Answers with the part of it
    /// that now has those that had to make way.
    #[inline(always)]
    pub fn admit<'a>(&mut self, batch: &'a mut Batch) -> &'a mut Batch {
        let kept = batch.len().min(self.slots.len() - self.len);
        self.swap(self.len, batch);
        self.oldest = self.place(batch.len() - kept);
        self.len += kept;
        self.unpatrolled = (self.unpatrolled + batch.len()).min(self.len);
        &mut batch[kept..]
    }

    /// The `count` slots that came in last, each with its place.
    pub fn newest(&self, count: usize) -> impl Iterator<Item = (usize, &Free)> {
        self.places(self.len - count, count).into_iter().flatten().filter_map(|place| Some((place, self.at(place)?)))
    }

    /// The slot at a place.
    #[inline(always)]
    pub fn at(&self, place: usize) -> Option<&Free> {
        self.slots.get(place)?.as_ref()
    }

    /// Moves the oldest slots into an empty batch: only ripe ones, unless `all` may go. Answers with their number.
    #[inline(always)]
    pub fn take(&mut self, batch: &mut Batch, all: bool) -> usize {
        let count = batch.len().min(self.len.saturating_sub(if all { 0 } else { self.least }));
        self.swap(0, &mut batch[..count]);
        self.oldest = self.place(count);
        self.len -= count;
        self.unpatrolled = self.unpatrolled.min(self.len);
        count
    }

    /// Up to `most` slots that have just become due for the patrol.
    #[inline(always)]
    pub fn due(&mut self, most: usize) -> [&Batch; 2] {
        let count = most.min(self.unpatrolled.saturating_sub(PATROL_AGE.min(self.least / 2)));
        let places = self.places(self.len - self.unpatrolled, count);
        self.unpatrolled -= count;
        places.map(|run| &self.slots[run])
    }

    /// Up to `most` slots further on in a walk that goes round them all.
    #[inline(always)]
    pub fn walk(&mut self, most: usize) -> [&Batch; 2] {
        let from = if self.walked < self.len { self.walked } else { 0 };
        self.walked = self.len.min(from + most);
        self.places(from, self.walked - from).map(|run| &self.slots[run])
    }

    /// Every slot.
    pub fn slots(&self) -> impl Iterator<Item = &Free> {
        self.newest(self.len).map(|(_, slot)| slot)
    }
}
