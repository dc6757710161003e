//! The free slots of one class that are between uses: a quarantine for those just freed, and the window
//! from which the next are picked at random. The patrol looks for damage in both.

use super::class::{Checks, Plan};
use super::quarantine::Quarantine;
use super::sub_bag::{Batch, Free};
use super::{checks, damage};
use crate::defence::free_check::Form;
use crate::defence::random::Random;
use crate::heap::common::Common;
use crate::heap::space::policy::ALWAYS_READ;
use crate::report::Call;
use crate::sys::atomic::Relaxed;
use crate::sys::{Isa, Readable, meta};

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
    #[inline(always)]
    pub fn admit<'a>(&mut self, freed: &'a mut Batch) -> &'a mut Batch {
        let count = freed.len();
        let evicted = self.quarantine.admit(freed);
        if self.plan.neighbours != 0 {
            for (place, slot) in self.quarantine.newest(count) {
                note_place(slot, self.window.len() + place);
            }
        }
        evicted
    }

    /// Fills an empty batch with picks, as far as `source` has slots, and answers with their number. Ripe slots
    /// are used if `reuse`. The window is never narrowed to make do, so its entropy holds however full the heap is.
    #[inline(always)]
    pub fn draw(
        &mut self,
        isa: impl Isa,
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
        let patrol = Patrol { isa, common, form: self.plan.checks.form, call };
        let walks = if self.window.is_empty() {
            (count - ripe).div_ceil(LAZY_PATROL)
        } else {
            self.pick(random, &mut ready[..count]);
            count - self.patrol(patrol, &ready[..count])
        };
        if walks != 0 {
            self.patrol_waiting(patrol, random, walks);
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
    #[inline(always)]
    fn pick(&mut self, random: &mut Random, mut newcomers: &mut Batch) {
        let width = self.window.len();
        let place_of = |draw: u16| (usize::from(draw) * width) >> u16::BITS;
        if self.plan.neighbours == 0 {
            let fours;
            (fours, newcomers) = newcomers.as_chunks_mut::<4>();
            for (four, draws) in fours.iter_mut().map(|four| (four, random.four())) {
                (0..4).for_each(|one| core::mem::swap(&mut four[one], &mut self.window[place_of(draws[one])]));
            }
        }
        for newcomer in newcomers {
            let place = random.below(width);
            newcomer.iter().filter(|_| self.plan.neighbours != 0).for_each(|slot| note_place(slot, place));
            core::mem::swap(newcomer, &mut self.window[place]);
        }
    }

    /// Checks the heads of the next slots in the window; and for each pick, that of one that is due in the quarantine, and the
    /// pick's neighbours. Answers with how many were due. Both walks go in order, which bounds how long such damage can hide.
    #[inline(always)]
    fn patrol(&mut self, patrol: Patrol<impl Isa>, picks: &Batch) -> usize {
        let (width, first) = (self.window.len(), self.patrolled);
        let end = first + picks.len().div_ceil(self.plan.pace.into()).min(width);
        self.patrolled = if end < width { end } else { end - width };
        let due = self.quarantine.due(picks.len());
        for run in [&self.window[first..end.min(width)], &self.window[..end.saturating_sub(width)], due[0], due[1]] {
            patrol.check_heads(run);
        }
        let count = due[0].len() + due[1].len();
        if self.plan.neighbours != 0 {
            for pick in picks.iter().flatten() {
                // A constant form spares each of `strict`'s checks its branches.
                if patrol.form == Checks::STRICT.form {
                    self.check_neighbours(Patrol { form: Checks::STRICT.form, ..patrol }, pick);
                } else {
                    self.check_neighbours(patrol, pick);
                }
            }
        }
        count
    }

    /// Walks on through the quarantine, where slots wait for as long as nothing is freed. Now and then
    /// one is checked whole, so that no damage stays hidden there.
    #[inline(always)]
    fn patrol_waiting(&mut self, patrol: Patrol<impl Isa>, random: &mut Random, count: usize) {
        let walked = self.quarantine.walk(count);
        for run in walked {
            patrol.check_heads(run);
        }
        if let Some(Some(slot)) = walked[0].get(random.below(walked[0].len()))
            && random.below(slot.span().len()) < HEAD * count
        {
            patrol.check(slot, true);
        }
    }

    /// Checks the slots beside `pick` that are held here. Any other may be changing hands.
    #[inline(always)]
    fn check_neighbours(&self, patrol: Patrol<impl Isa>, pick: &Free) {
        let (sub_bag, index, reach) = (pick.slot().array(), pick.slot().index(), usize::from(self.plan.neighbours));
        let near = index.saturating_sub(reach)..sub_bag.last_seen.len().min(index + reach + 1);
        for (other, last_seen) in near.clone().zip(&sub_bag.last_seen[near]) {
            let place = last_seen.load(Relaxed) as usize;
            let there =
                self.window.get(place).map_or_else(|| self.quarantine.at(place - self.window.len()), Option::as_ref);
            if let Some(slot) =
                there.filter(|slot| core::ptr::eq(slot.slot().array(), sub_bag) && slot.slot().index() == other)
            {
                patrol.check(slot, true);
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
    if let Some(last_seen) = slot.slot().array().last_seen.get(slot.slot().index()) {
        last_seen.store(place as u32, Relaxed);
    }
}

/// What it takes to check one class's free slots.
#[derive(Clone, Copy)]
struct Patrol<'a, I> {
    isa: I,
    common: &'a Common,
    form: Form,
    call: Call,
}

impl<I: Isa> Patrol<'_, I> {
    #[inline(always)]
    fn check_heads(self, slots: &Batch) {
        // A closure that is not inlined would be compiled without the CPU's extensions, so these are plain loops.
        // Short slots that should be all zero need no look at their records.
        let Some(Some(len)) = slots.first().map(|slot| slot.as_ref().map(|slot| slot.span().len())) else { return };
        let is_zero = |slot: &Free| slot.span().len() == len && slot.span().head_is_zero(self.isa);
        if !(len <= ALWAYS_READ && self.form == Form::ZERO && slots.iter().flatten().all(is_zero)) {
            for slot in slots.iter().flatten() {
                self.check(slot, false);
            }
        }
    }

    /// A slot that racing frees have made live elsewhere is reported once, when it is picked.
    #[inline(always)]
    fn check(self, slot: &Free, whole: bool) {
        if !checks::is_as_left(self.isa, self.common.secrets.key, self.form, slot, whole) && !slot.record().is_live() {
            damage::check_free(self.common, slot, self.call);
        }
    }
}
