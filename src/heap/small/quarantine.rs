//! The freed slots that one window holds back, oldest out first.

use super::sub_bag::Slot;
use crate::sys::meta;

/// A slot is patrolled once when this many have been freed after it: by then most stale writes have
/// come, and it is still in the CPU's cache. In a short ring it is half of the ring instead.
const PATROL_AGE: usize = 24;

/// A ring that fills from its start, and then overwrites its oldest.
pub struct Quarantine {
    slots: &'static mut [Option<Slot>],
    len: usize,
    /// Where the next slot goes.
    head: usize,
    /// The newest slots, which have not been patrolled.
    unpatrolled: usize,
    /// With more of those than this, the oldest is due.
    age: usize,
    /// Where the patrol is in its walk, which goes on while none of those is due.
    cursor: usize,
}

impl Quarantine {
    /// An empty quarantine for `most` slots.
    pub fn new(most: usize) -> Option<&'static mut Self> {
        let age = PATROL_AGE.min(most / 2);
        meta::place(Self { slots: meta::zeroed_slice(most)?, len: 0, head: 0, unpatrolled: 0, age, cursor: 0 })
    }

    /// Takes in a slot, and answers with any that this forces out.
    #[inline(always)]
    pub fn admit(&mut self, slot: Slot) -> Option<Slot> {
        let oldest = self.slots[self.head].replace(slot);
        self.head = if self.head + 1 == self.slots.len() { 0 } else { self.head + 1 };
        self.len += usize::from(oldest.is_none());
        self.unpatrolled = (self.unpatrolled + 1).min(self.len);
        oldest
    }

    /// The slot to patrol: the oldest that is due, or else the next in a walk of all.
    #[inline(always)]
    pub fn patrolled(&self) -> Option<Slot> {
        self.patrolled_after(0)
    }

    /// The slot that a run of allocations will patrol a few turns from now.
    #[inline(always)]
    pub fn patrolled_soon(&self) -> Option<Slot> {
        self.patrolled_after(3)
    }

    #[inline(always)]
    fn patrolled_after(&self, turns: usize) -> Option<Slot> {
        let place = if self.unpatrolled > self.age + turns {
            let back = self.unpatrolled - turns;
            self.head + if back > self.head { self.slots.len() } else { 0 } - back
        } else {
            self.cursor + turns
        };
        *self.slots.get(place)?
    }

    /// Notes that the patrolled slot was sound.
    #[inline(always)]
    pub fn advance(&mut self) {
        let was_due = self.unpatrolled > self.age;
        let cursor = self.cursor + usize::from(!was_due);
        self.unpatrolled -= usize::from(was_due);
        self.cursor = if cursor < self.len { cursor } else { 0 };
    }

    /// The slots held.
    pub fn slots(&self) -> impl Iterator<Item = Slot> {
        self.slots[..self.len].iter().flatten().copied()
    }

    /// Puts `substitute` where `lost` is.
    pub fn replace(&mut self, lost: Slot, substitute: Slot) {
        self.slots.iter_mut().flatten().filter(|held| **held == lost).take(1).for_each(|held| *held = substitute);
    }

    /// Forgets every slot.
    pub fn clear(&mut self) {
        self.slots[..self.len].fill(None);
        (self.len, self.head, self.unpatrolled, self.cursor) = (0, 0, 0, 0);
    }
}
