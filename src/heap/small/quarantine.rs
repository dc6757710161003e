//! The freed slots that a class holds back. A slot leaves when as many others have come in as there are places.

use super::sub_bag::{Batch, FreeSlot};
use crate::sys::meta;

/// A ring, whose places are empty until it has been round once.
pub struct Quarantine {
    places: &'static mut Batch,
    /// The place of the oldest slot, which the next newcomer gets.
    oldest: usize,
    /// Where the patrol's walk is.
    walked: usize,
    /// The slots that have come in since [`Self::take_admitted`].
    admitted: usize,
    /// The slots that have ever come in.
    arrivals: usize,
    /// For each of the patrol's two checks of a freed slot, the number of arrivals that have had it or missed it.
    checked: [usize; 2],
}

impl Quarantine {
    /// An empty quarantine that holds back `len` slots.
    pub fn new(len: usize) -> Option<Self> {
        Some(Self { places: meta::zeroed_slice(len)?, oldest: 0, walked: 0, admitted: 0, arrivals: 0, checked: [0; 2] })
    }

    /// The slots that it holds back.
    #[inline(always)]
    pub fn len(&self) -> usize {
        self.places.len()
    }

    /// Trades each slot of a full batch for the oldest here. A place in the batch is left empty where there was none.
    #[inline(always)]
    pub fn admit(&mut self, mut batch: &mut Batch) {
        self.admitted += batch.len();
        self.arrivals += batch.len();
        while !batch.is_empty() && !self.places.is_empty() {
            let count = batch.len().min(self.len() - self.oldest);
            let (now, later) = batch.split_at_mut(count);
            self.places[self.oldest..][..count].swap_with_slice(now);
            self.oldest = if self.oldest + count == self.len() { 0 } else { self.oldest + count };
            batch = later;
        }
    }

    /// The number of slots that have come in since the last call.
    #[inline(always)]
    pub fn take_admitted(&mut self) -> usize {
        core::mem::take(&mut self.admitted)
    }

    /// The slots that are due for one of the two `check`s, which comes at `age`: up to `most` of those here, and then those
    /// of a batch that is about to be admitted. From then on they count as checked.
    #[inline(always)]
    pub fn due<'a>(&'a mut self, check: usize, age: usize, most: usize, batch: &'a Batch) -> [&'a Batch; 3] {
        let end = (self.arrivals + batch.len()).saturating_sub(age);
        let first = self.checked[check].max(self.arrivals.saturating_sub(self.len().min(age + most)));
        self.checked[check] = end;
        let here = end.min(self.arrivals).saturating_sub(first);
        let [older, newer] = self.since(self.arrivals.saturating_sub(first), here);
        [older, newer, &batch[..end.saturating_sub(self.arrivals)]]
    }

    /// `count` places from the one that came in `age` slots ago, in two parts since they may wrap. Both are at most the length.
    #[inline(always)]
    fn since(&self, age: usize, count: usize) -> [&Batch; 2] {
        let first = if age <= self.oldest { self.oldest - age } else { self.oldest + self.len() - age };
        let ahead = count.min(self.len() - first);
        [&self.places[first..][..ahead], &self.places[..count - ahead]]
    }

    /// Up to `most` places further on in a walk that goes round them all.
    #[inline(always)]
    pub fn walk(&mut self, most: usize) -> &Batch {
        // Until the ring has been round, only the places before the oldest have slots.
        let end = if self.places.get(self.oldest).is_some_and(Option::is_some) { self.len() } else { self.oldest };
        let from = if self.walked < end { self.walked } else { 0 };
        self.walked = end.min(from + most);
        &self.places[from..self.walked]
    }

    /// Moves the newest slots into an empty batch, and answers with their number.
    pub fn take_some(&mut self, batch: &mut Batch) -> usize {
        for (count, place) in batch.iter_mut().enumerate() {
            let newest = self.oldest.checked_sub(1).unwrap_or(self.len().saturating_sub(1));
            let Some(slot) = self.places.get_mut(newest).and_then(Option::take) else {
                self.oldest = 0;
                return count;
            };
            (*place, self.oldest) = (Some(slot), newest);
        }
        batch.len()
    }

    /// Takes the places, oldest first.
    pub fn into_oldest_first(self) -> &'static mut Batch {
        self.places.rotate_left(self.oldest);
        self.places
    }

    /// Every slot, oldest first.
    pub fn slots(&self) -> impl Iterator<Item = &FreeSlot> {
        self.since(self.len(), self.len()).into_iter().flatten().flatten()
    }
}
