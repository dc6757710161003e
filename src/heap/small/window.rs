//! The window: the free slots among which an allocation picks at random.
//!
//! It is never narrowed. No pick is made until it is full, and each pick's place goes to a newcomer, so its entropy
//! holds however full the heap is.

use super::sub_bag::{Batch, FreeSlot, Run};
use crate::defence::random::below;
use crate::sys::{cold_path, meta};

/// The default has no places.
#[derive(Default)]
pub struct Window {
    places: &'static mut Batch,
    /// The places that have slots: the first so many.
    filled: u16,
    /// Where the patrol is.
    patrolled: u16,
}

impl Window {
    /// One with `width` empty places.
    pub fn new(width: u16) -> Option<Self> {
        Some(Self { places: meta::zeroed_slice(width.into())?, ..Self::default() })
    }

    /// The number of places.
    #[inline(always)]
    pub fn width(&self) -> usize {
        self.places.len()
    }

    /// The places that have no slot.
    #[inline(always)]
    pub fn vacancies(&self) -> usize {
        self.width() - usize::from(self.filled)
    }

    /// Takes in the slots of `run`, for which it has vacancies.
    pub fn fill(&mut self, mut run: Run) {
        while let Some(slot) = run.pop() {
            self.places[usize::from(self.filled)] = Some(slot);
            self.filled += 1;
        }
    }

    /// Trades `newcomer` for the slot at a random place. It must be full; with no places, the newcomer goes straight through.
    #[inline(always)]
    pub fn trade(&mut self, newcomer: FreeSlot, random: u32) -> Option<FreeSlot> {
        debug_assert_eq!(self.vacancies(), 0);
        match self.places.get_mut(below(random, self.places.len())) {
            Some(place) => place.replace(newcomer),
            None => {
                cold_path();
                Some(newcomer)
            }
        }
    }

    /// The next `count` slots in a walk that goes round them all, in two parts since it may wrap.
    #[inline(always)]
    pub fn walk(&mut self, count: usize) -> [&Batch; 2] {
        let (before, after) = self.places.split_at(self.patrolled.into());
        let ahead = count.min(after.len());
        let wrapped = (count - ahead).min(before.len());
        self.patrolled = if ahead < after.len() { self.patrolled + ahead as u16 } else { wrapped as u16 };
        [&after[..ahead], &before[..wrapped]]
    }

    /// Has `take` empty the places.
    pub fn drain(&mut self, take: impl FnOnce(&mut Batch)) {
        take(&mut self.places[..core::mem::take(&mut self.filled).into()]);
        debug_assert!(self.places.iter().all(Option::is_none));
    }

    /// Moves slots into an empty batch, and answers with their number.
    pub fn take_some(&mut self, batch: &mut Batch) -> usize {
        let count = batch.len().min(self.filled.into());
        self.filled -= count as u16;
        batch[..count].swap_with_slice(&mut self.places[self.filled.into()..][..count]);
        count
    }

    /// Every slot, by its place.
    pub fn slots(&self) -> impl Iterator<Item = &FreeSlot> {
        self.places.iter().flatten()
    }
}
