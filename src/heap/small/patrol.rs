//! The patrol: checks of free slots that are not being handed out, so that a write after free is found though its slot
//! is not reused. It runs at each refill, and reads only slots that the caller holds.
//!
//! Its walks go in order, which bounds how long damage can hide; a random patrol would not.

use super::class::{BATCH, Checks, Plan};
use super::damage;
use super::quarantine::Quarantine;
use super::shelf::Shelf;
use super::sub_bag::{Batch, FreeSlot, Run, SubBag};
use super::window::Window;
use crate::defence::free_check::{Contents, Form};
use crate::defence::random::Random;
use crate::heap::common::Common;
use crate::heap::space::policy::ALWAYS_READ;
use crate::report::Call;
use crate::sys::atomic::Relaxed;
use crate::sys::bits::{lowest, mask};
use crate::sys::{ArenaToken, Isa, Readable, Record, Span, prefetch};

/// The bytes at the start of a slot that most checks read.
const HEAD: usize = 64;
/// The marks that are fetched together.
const MARKS_AT_ONCE: usize = 16;
/// The bytes of a refill's slot that are fetched beforehand. Beyond them the CPU's own prefetcher follows.
const FETCHED: usize = 512;
/// A freed slot is checked when this many have been freed after it: by then most stale writes have come, and it is still
/// in the CPU's cache. In a short quarantine it is half of those held back instead.
const FREED_AGE: usize = 24;
/// Where there is no window, the walk through the quarantine takes a step for this many allocations.
const LAZY_WALK: usize = 4;
/// After this many allocations, about so many bytes of the slots that are at home are checked.
const HOME_EVERY: usize = 256;
const HOME_BYTES: usize = 512;
/// The most sub-bags that one such check passes through.
const HOME_SUB_BAGS: usize = 3;

/// How far the patrol has got through the slots that are at home on one shelf.
#[derive(Default)]
pub struct HomeWalk {
    sub_bag: Option<&'static SubBag>,
    index: usize,
    /// Which of the shelf's lists it is in.
    is_in_ready: bool,
    /// The allocations since its last step.
    waited: usize,
}

/// What it takes to check one class's free slots.
#[derive(Clone, Copy)]
pub struct Patrol<'a, I> {
    /// The instructions that it may use.
    pub isa: I,
    /// What the heap's parts share.
    pub common: &'a Common,
    /// The class's numbers.
    pub plan: &'a Plan,
    /// The call that damage is reported in.
    pub call: Call,
}

// A closure that is not inlined would be compiled without the CPU's extensions, so these are plain loops.
impl<I: Isa> Patrol<'_, I> {
    /// Checks the head of each freed slot that has come of age, in the quarantine or in the batch that is about to enter it.
    /// Without a window there is no such check. Where neighbours are checked there is a second, half-way through, since a
    /// refill cannot reach those that wait here.
    #[inline(always)]
    pub fn freed(self, quarantine: &mut Quarantine, batch: &Batch) {
        if self.plan.window == 0 || quarantine.len() == 0 {
            return;
        }
        let half_way = quarantine.len() / 2;
        let checks = if self.plan.neighbours != 0 && half_way > FREED_AGE { 2 } else { 1 };
        for (check, age) in [FREED_AGE.min(half_way), half_way].into_iter().enumerate().take(checks) {
            for slots in quarantine.due(check, age, BATCH, batch) {
                self.check_heads(slots);
            }
        }
    }

    /// Checks the heads of the window's next slots, for so many `allocations`.
    #[inline(always)]
    pub fn window(self, window: &mut Window, allocations: usize) {
        if window.width() != 0 {
            for slots in window.walk(allocations.div_ceil(self.plan.pace.into())) {
                self.check_heads(slots);
            }
        }
    }

    /// Walks on through the quarantine as far as `allocations` outrun frees, since slots then wait there. Now and then
    /// one is checked whole, so that no damage stays hidden.
    #[inline(always)]
    pub fn quarantine(self, quarantine: &mut Quarantine, random: &mut Random, allocations: usize) {
        let unmatched = allocations.saturating_sub(quarantine.take_admitted());
        if unmatched == 0 {
            return;
        }
        let slots = quarantine.walk(if self.plan.window == 0 { unmatched.div_ceil(LAZY_WALK) } else { unmatched });
        self.check_heads(slots);
        if let Some(Some(slot)) = slots.get(random.below(slots.len()))
            && random.below(slot.span().len()) < HEAD * slots.len()
        {
            self.check_whole(slot);
        }
    }

    /// Counts `allocations`, and now and then checks the next few slots that are at home on `shelf` and in memory.
    #[inline(always)]
    pub fn home(self, token: &ArenaToken, shelf: &Shelf, walk: &mut HomeWalk, allocations: usize) {
        walk.waited += allocations.max(HOME_EVERY / 32);
        if walk.waited < HOME_EVERY {
            return;
        }
        walk.waited = 0;
        let mut left = HOME_BYTES.div_ceil(shelf.class.slot_size());
        for _ in 0..HOME_SUB_BAGS {
            if walk.sub_bag.is_none_or(|last| !last.shelf.is(Some(shelf)) || walk.index >= last.count()) {
                (walk.sub_bag, walk.index) = (shelf.walk(walk.is_in_ready, walk.sub_bag), 0);
            }
            let Some(sub_bag) = walk.sub_bag else {
                walk.is_in_ready = !walk.is_in_ready;
                continue;
            };
            for (word, free) in sub_bag.free_words().skip(walk.index / 64).filter(|(_, free)| *free != 0) {
                let bits = lowest(free & mask(walk.index.saturating_sub(word * 64)..64), left);
                let Some(last) = bits.checked_ilog2() else { continue };
                self.check_at_home(token, sub_bag, word, bits);
                (walk.index, left) = (word * 64 + last as usize + 1, left - bits.count_ones() as usize);
                if left == 0 {
                    return;
                }
            }
            walk.index = sub_bag.count();
        }
    }

    /// Checks the used ones among some slots of one word of a bitmap, but for any that may be on a released page.
    #[inline(always)]
    fn check_at_home(self, token: &ArenaToken, sub_bag: &'static SubBag, word: usize, bits: u64) {
        let released = sub_bag.released.load(Relaxed);
        Run::for_each_at_home(
            sub_bag,
            token,
            word,
            bits,
            #[inline(always)]
            |slot| {
                let index = slot.slot().index();
                if slot.record() != Record::UNUSED
                    && (released == 0 || sub_bag.pages_of(index..index + 1) & released == 0)
                {
                    self.check_whole(slot);
                }
            },
        );
    }

    /// Checks all of each slot in `runs`, which are one another's neighbours, and of the further neighbours that are at home.
    /// Each run must be as it came from its word of a bitmap.
    #[inline(always)]
    pub fn neighbours(self, token: &ArenaToken, runs: &[Run]) {
        let reach = u32::from(self.plan.neighbours);
        if reach == 0 {
            return;
        }
        // These are likely to be far from the CPU, so all are asked for before any is read.
        for run in runs {
            if self.plan.slot_size as usize > HEAD {
                run.for_each(|slot| slot.prefetch(FETCHED));
            } else {
                run.for_each(|slot| prefetch(slot.span().start()));
            }
        }
        for run in runs {
            match self.plan.checks.form {
                form if form == Checks::STRICT.form => run.for_each(
                    #[inline(always)]
                    |slot| self.check(Checks::STRICT.form, slot, true),
                ),
                form => run.for_each(
                    #[inline(always)]
                    |slot| self.check(form, slot, true),
                ),
            }
            let Some((first, bits)) = run.bits() else { continue };
            // The bits within reach in the word before the run's, in its own, and in the one after.
            let near = (1..=reach).fold([0; 3], |[before, own, after], step| {
                [before | bits << (64 - step), own | bits << step | bits >> step, after | bits >> (64 - step)]
            });
            for (word, near) in (first.index() / 64..).zip(near).filter(|&(_, near)| near != 0) {
                self.check_at_home(token, first.array(), word.wrapping_sub(1), near);
            }
        }
    }

    /// [`damage::check_if_used`], which is much the slower where nothing is wrong.
    #[inline(always)]
    pub fn check_if_used(self, slot: &FreeSlot) {
        if slot.record().is_live() {
            damage::check_free(self.common, slot, self.call);
        } else if slot.record() != Record::UNUSED {
            self.check_whole(slot);
        }
    }

    #[inline(always)]
    fn check_whole(self, slot: &FreeSlot) {
        // A constant form spares each check its branches.
        match self.plan.checks.form {
            Form::ZERO => self.check(Form::ZERO, slot, true),
            form if form == Checks::STRICT.form => self.check(Checks::STRICT.form, slot, true),
            form => self.check(form, slot, true),
        }
    }

    #[inline(always)]
    fn check_heads(self, slots: &Batch) {
        if slots.is_empty() {
            return;
        }
        match self.plan.checks.form {
            Form::ZERO if self.are_short_and_zero(slots) => {}
            Form::ZERO => self.check_heads_as(Form::ZERO, slots),
            form if form == Checks::STRICT.form => self.check_heads_as(Checks::STRICT.form, slots),
            form => self.check_heads_as(form, slots),
        }
    }

    /// The usual case, with as few tests for each slot as will do: a short one is read whatever its record says.
    #[inline(always)]
    fn are_short_and_zero(self, slots: &Batch) -> bool {
        let len = self.plan.slot_size as usize;
        if !(32..=ALWAYS_READ).contains(&len) {
            return false;
        }
        let (fours, last) = slots.as_chunks::<4>();
        let isa = self.isa;
        let are_zero = isa.apart(
            #[inline(always)]
            move || heads_are_zero(isa, fours, len).is_some(),
        );
        if are_zero {
            self.check_heads_as(Form::ZERO, last);
        }
        are_zero
    }

    #[inline(always)]
    fn check_heads_as(self, form: Form, slots: &Batch) {
        if form != Form::ZERO {
            // Checking a mark takes long enough to keep the CPU from looking ahead to the next slots.
            if self.plan.slot_size as usize > ALWAYS_READ {
                return self.isa.apart(
                    #[inline(always)]
                    move || match form {
                        form if form == Checks::STRICT.form => self.check_far_marks(Checks::STRICT.form, slots),
                        form => self.check_far_marks(form, slots),
                    },
                );
            }
            for slot in slots.iter().flatten() {
                prefetch(slot.span().start());
                prefetch(slot.span().start() + slot.span().len() - 1);
            }
        }
        for slot in slots.iter().flatten() {
            self.check(form, slot, false);
        }
    }

    /// Checks heads, and marks that may lie far from them. Those of several slots are found and asked for before any is read.
    #[inline(always)]
    fn check_far_marks(self, form: Form, slots: &Batch) {
        for slots in slots.chunks(MARKS_AT_ONCE) {
            let mut expected = [None; MARKS_AT_ONCE];
            for (expected, slot) in expected.iter_mut().zip(slots) {
                let Some(slot) = slot else { continue };
                *expected = self.expect(form, slot);
                if let Some(left) = *expected {
                    left.prefetch_head();
                }
            }
            for (expected, slot) in expected.iter().zip(slots) {
                if let (Some(left), Some(slot)) = (expected, slot)
                    && !left.head_is_intact(self.isa)
                {
                    self.report(slot);
                }
            }
        }
    }

    /// Checks all of a slot if `whole`, or else its head and any mark.
    #[inline(always)]
    fn check(self, form: Form, slot: &FreeSlot, whole: bool) {
        let Some(left) = self.expect(form, slot) else { return };
        let is_intact = if whole { left.is_intact(self.isa) } else { left.head_is_intact(self.isa) };
        if !is_intact {
            self.report(slot);
        }
    }

    /// What a slot should hold, unless it is not to be read.
    #[inline(always)]
    fn expect(self, form: Form, slot: &FreeSlot) -> Option<Contents<'_>> {
        let span = slot.span();
        if span.len() > ALWAYS_READ && slot.record() == Record::UNUSED {
            return None;
        }
        // Only a mark depends on the record.
        let record = if form == Form::ZERO { Record::UNUSED } else { slot.record() };
        Some(Contents::left_by(self.isa, self.common.secrets.key, form, span, record))
    }

    #[inline(always)]
    fn report(self, slot: &FreeSlot) {
        // A slot that racing frees have made live elsewhere is reported once, when it is picked.
        if !slot.record().is_live() {
            damage::check_free(self.common, slot, self.call);
        }
    }
}

/// Fails unless every place has a slot of `len` bytes whose head is zero.
#[inline(always)]
fn heads_are_zero(isa: impl Isa, fours: &[[Option<FreeSlot>; 4]], len: usize) -> Option<()> {
    #[inline(always)]
    fn span_of(place: &Option<FreeSlot>, len: u32) -> Option<Span<'_>> {
        let slot = place.as_ref()?;
        (slot.slot().array().stride() == len as usize).then(|| slot.span())
    }
    let (head, len) = (len.clamp(32, HEAD), len as u32);
    for [a, b, c, d] in fours {
        let spans = [span_of(a, len)?, span_of(b, len)?, span_of(c, len)?, span_of(d, len)?];
        Span::heads_are_zero(isa, spans, head).then_some(())?;
    }
    Some(())
}
