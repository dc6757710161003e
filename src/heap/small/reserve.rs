//! The free slots of one class that are between uses: a quarantine for those just freed, and the window
//! from which the next are picked at random. The patrol looks for damage in both.

use super::class::Plan;
use super::quarantine::Quarantine;
use super::sub_bag::{Batch, Free};
use super::{checks, damage};
use crate::defence::free_check::Form;
use crate::defence::random::{Random, below};
use crate::heap::common::Common;
use crate::report::Call;
use crate::sys::atomic::Relaxed;
use crate::sys::{Baseline, Readable, meta};

/// The bytes at the start of a slot that the patrol reads.
const HEAD: usize = 64;
/// Without a window, the patrol visits one waiting slot for this many picks that the quarantine could not serve.
const LAZY_PATROL: usize = 4;

/// Ripe slots go from the quarantine to the window, and the source makes up any shortfall.
pub struct Reserve {
    plan: Plan,
    quarantine: Quarantine,
    /// A pick takes a slot from a random place, and a newcomer gets that place.
    window: &'static mut Batch,
    /// The places that have slots, which is all of them before any pick.
    filled: usize,
    /// Where the patrol is in the window.
    patrolled: usize,
}

impl Reserve {
    /// An empty reserve.
    pub fn new(plan: Plan) -> Option<Self> {
        // Frees and picks come in batches that are out of step, so there is room for two of those.
        let quarantine = Quarantine::new(plan.quarantine as usize, 2 * usize::from(plan.batch.max(1)))?;
        Some(Self { plan, quarantine, window: meta::zeroed_slice(plan.window.into())?, filled: 0, patrolled: 0 })
    }

    /// Takes in a full batch of freed slots. Answers with the part of it that now has those for which there is no room.
    #[inline]
    pub fn admit<'a>(&mut self, freed: &'a mut Batch) -> &'a mut Batch {
        let count = freed.len();
        let evicted = self.quarantine.admit(freed);
        if self.plan.neighbours != 0 {
            self.quarantine.newest(count).for_each(|(place, slot)| note_place(slot, self.window.len() + place));
        }
        evicted
    }

    /// Fills an empty batch with picks, as far as `source` has slots, and answers with their number. Ripe slots
    /// are used if `reuse`. The window is never narrowed to make do, so its entropy holds however full the heap is.
    #[inline]
    pub fn draw(
        &mut self,
        common: &Common,
        random: &mut Random,
        (ready, reuse): (&mut Batch, bool),
        call: Call,
        mut source: impl FnMut(&mut Batch) -> usize,
    ) -> usize {
        if self.filled < self.window.len() && !self.fill_window(&mut source) {
            return 0;
        }
        let ripe = if reuse { self.quarantine.take(ready, false) } else { 0 };
        let count = if ripe < ready.len() { ripe + source(&mut ready[ripe..]) } else { ripe };
        if self.window.is_empty() {
            self.patrol_waiting(common, random, (count - ripe).div_ceil(LAZY_PATROL), call);
        } else {
            self.pick(random, &mut ready[..count]);
            self.patrol(common, random, &ready[..count], call);
        }
        count
    }

    #[cold]
    fn fill_window(&mut self, source: &mut impl FnMut(&mut Batch) -> usize) -> bool {
        self.filled += source(&mut self.window[self.filled..]);
        if self.plan.neighbours != 0 {
            self.window.iter().flatten().enumerate().for_each(|(place, slot)| note_place(slot, place));
        }
        self.filled == self.window.len()
    }

    /// Trades each newcomer for a slot from a random place in the window.
    #[inline]
    fn pick(&mut self, random: &mut Random, newcomers: &mut Batch) {
        let (window, noting) = (&mut *self.window, self.plan.neighbours != 0);
        let mut trade = |newcomer: &mut Option<Free>, draw: u32| {
            let place = below(draw, window.len());
            if let Some(slot) = newcomer.as_ref().filter(|_| noting) {
                note_place(slot, place);
            }
            core::mem::swap(newcomer, &mut window[place]);
        };
        let (pairs, odd) = newcomers.as_chunks_mut();
        for [first, second] in pairs {
            let draws = random.pair();
            trade(first, draws.0);
            trade(second, draws.1);
        }
        odd.iter_mut().for_each(|last| trade(last, random.pair().0));
    }

    /// For each pick, checks the head of one slot in the window and of one in the quarantine, and the pick's neighbours.
    /// Both walks go in order, which bounds how long such damage can hide; a random patrol does not.
    fn patrol(&mut self, common: &Common, random: &mut Random, picks: &Batch, call: Call) {
        let form = self.plan.checks.form;
        let mut left = picks.len().min(self.window.len());
        while left != 0 {
            let end = self.window.len().min(self.patrolled + left);
            check_heads(common, form, &self.window[self.patrolled..end], call);
            left -= end - self.patrolled;
            self.patrolled = if end == self.window.len() { 0 } else { end };
        }
        let due = self.quarantine.due(picks.len());
        due.iter().for_each(|run| check_heads(common, form, run, call));
        let rest = picks.len() - due[0].len() - due[1].len();
        self.patrol_waiting(common, random, rest, call);
        if self.plan.neighbours != 0 {
            picks.iter().flatten().for_each(|pick| self.check_neighbours(common, pick, call));
        }
    }

    /// Walks on through the quarantine, where slots wait for as long as nothing is freed. Now and then
    /// one is checked whole, so that no damage stays hidden there.
    #[inline]
    fn patrol_waiting(&mut self, common: &Common, random: &mut Random, count: usize, call: Call) {
        if count == 0 {
            return;
        }
        let walked = self.quarantine.walk(count);
        walked.iter().for_each(|run| check_heads(common, self.plan.checks.form, run, call));
        if let Some(Some(slot)) = walked[0].get(random.below(walked[0].len()))
            && random.below(slot.span().len()) < HEAD * count
        {
            check_whole(common, slot, call);
        }
    }

    /// Checks the slots beside `pick` that are held here. Any other may be changing hands.
    fn check_neighbours(&self, common: &Common, pick: &Free, call: Call) {
        let (sub_bag, index, reach) = (pick.slot().array(), pick.slot().index(), usize::from(self.plan.neighbours));
        let near = sub_bag.last_seen.get().iter().enumerate().take(index + reach + 1).skip(index.saturating_sub(reach));
        for (other, place) in near {
            let place = place.load(Relaxed) as usize;
            let there =
                self.window.get(place).map_or_else(|| self.quarantine.at(place - self.window.len()), Option::as_ref);
            if let Some(slot) =
                there.filter(|slot| core::ptr::eq(slot.slot().array(), sub_bag) && slot.slot().index() == other)
            {
                check_whole(common, slot, call);
            }
        }
    }

    /// Moves any of its slots into an empty batch, and answers with their number.
    pub fn drain(&mut self, batch: &mut Batch) -> usize {
        let count = batch.len().min(self.filled);
        self.filled -= count;
        batch[..count].swap_with_slice(&mut self.window[self.filled..][..count]);
        count + self.quarantine.take(&mut batch[count..], true)
    }

    /// Every slot that is held here.
    pub fn slots(&self) -> impl Iterator<Item = &Free> {
        self.window.iter().flatten().chain(self.quarantine.slots())
    }
}

/// Leaves word of where a slot is, for its neighbours. Places in the quarantine count on from the window's.
fn note_place(slot: &Free, place: usize) {
    if let Some(last_seen) = slot.slot().array().last_seen.get().get(slot.slot().index()) {
        last_seen.store(place as u32, Relaxed);
    }
}

#[inline(always)]
fn check_heads(common: &Common, form: Form, slots: &Batch, call: Call) {
    for slot in slots.iter().flatten() {
        if !checks::head_is_sound(Baseline, common.secrets.key, form, slot) {
            check_whole(common, slot, call);
        }
    }
}

/// A slot that racing frees have made live elsewhere is reported once, when it is picked.
fn check_whole(common: &Common, slot: &Free, call: Call) {
    let record = slot.slot().record();
    if !record.is_live() && (slot.span().len() <= checks::ALWAYS_READ || record != crate::sys::Record::UNUSED) {
        damage::check_free(common, slot, call);
    }
}
