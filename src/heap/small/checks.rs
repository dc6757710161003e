//! What `malloc`, `free` and `realloc` do to one slot.
//!
//! These only say whether all is well, and `damage.rs` finds out what is not. They are inlined with
//! constant [`Checks`], which leaves each profile only its own branches.

use super::class::{Checks, LARGEST_SMALL};
use super::sub_bag::{Claimed, Free};
use crate::defence::canary::Canary;
use crate::defence::free_check::{Contents, Form, wipe_range};
use crate::defence::offset;
use crate::heap::common::Common;
use crate::heap::request::Request;
use crate::heap::space::policy::{self, ALWAYS_READ, READ_IF_MARKED};
use crate::sys::{Baseline, Isa, MacKey, Place, Readable, Record, SlotState};

/// A longer block may have pages that the program never touched.
const DENSE: usize = 8 << 10;

/// What a free slot should hold, in a class that leaves `form` in its slots.
#[inline(always)]
pub fn contents<'a>(isa: impl Isa, key: &MacKey, form: Form, slot: &'a Free, record: Record) -> Contents<'a> {
    // Apart, each arm knows its form when it is compiled.
    if form != Form::ZERO && record.state() == SlotState::Freed {
        Contents::of(isa, key, form, slot.span(), record.place())
    } else {
        Contents::of(isa, key, Form::ZERO, slot.span(), record.place())
    }
}

/// Whether a slot may be handed out: it has no block, and all of it is as it was left. If so, any mark is erased.
#[inline(always)]
pub fn clear_for_use(isa: impl Isa, key: &MacKey, form: Form, slot: &Free) -> bool {
    // Only a mark depends on the record.
    let left = contents(isa, key, form, slot, if form == Form::ZERO { Record::UNUSED } else { slot.record() });
    let is_short = slot.span().len().wrapping_sub(32) <= ALWAYS_READ - 32;
    // The commonest sizes come first, so that they take one branch.
    let is_intact = if is_short {
        left.is_intact(isa)
    } else {
        let most = if form == Form::ZERO { ALWAYS_READ } else { READ_IF_MARKED };
        slot.span().len() > most && slot.record() == Record::UNUSED || left.is_intact(isa)
    };
    let is_sound = is_intact && !slot.record().is_live();
    if is_sound {
        left.erase_mark();
    }
    is_sound
}

/// Whether a free slot is as it was left: all of it if `whole`, or else its start and any mark.
#[inline(always)]
pub fn is_as_left(isa: impl Isa, key: &MacKey, form: Form, slot: &Free, whole: bool) -> bool {
    let record = slot.record();
    let left = contents(isa, key, form, slot, record);
    record == Record::UNUSED && slot.span().len() > ALWAYS_READ
        || if whole { left.is_intact(isa) } else { left.head_is_intact(isa) }
}

/// Puts a block at a random offset in a slot that is clear for use, with its canary, and answers with its address.
#[inline(always)]
pub fn hand_out(isa: impl Isa, key: &MacKey, form: Form, slot: Free, random: u32, request: Request) -> usize {
    let span = slot.span();
    let place = Place { offset: offset::draw(random, span, request.room, request.align), size: request.size };
    // A slot that was wiped is zero already.
    if request.zeroed && !form.wiped {
        span.clear(place.offset..place.end());
    }
    Canary::of(isa, key, span, place).write_new();
    slot.hand_out(place, false)
}

/// [`hand_out`], with the class's own checks.
pub fn hand_out_slowly(common: &Common, slot: Free, random: u32, request: Request) -> usize {
    let form = common.classes.plan(slot.slot().array().class).checks.form;
    hand_out(Baseline, common.secrets.key, form, slot, random, request)
}

/// Whether a block has the size that the caller claims, if it claims one, and has not overflowed.
#[inline(always)]
pub fn is_sound(isa: impl Isa, key: &MacKey, live: &Claimed, claimed: Option<usize>) -> bool {
    claimed.is_none_or(|size| size == live.place().size) && Canary::of(isa, key, live.span(), live.place()).is_intact()
}

/// Ends a block, wipes or marks it, and puts its slot in `freed`. Fails if another thread is seen to be first.
#[inline(always)]
pub fn retire(isa: impl Isa, key: &MacKey, checks: Checks, live: Claimed, freed: &mut Option<Free>) -> Option<()> {
    let place = live.place();
    // Found before the record's fence, the mark shares one MAC with the canary.
    let mark = Contents::of(isa, key, checks.form, live.span(), place).mark();
    Contents::with(live.retire(checks.atomic, freed)?, checks.form, mark).write(isa, place);
    Some(())
}

/// [`retire`], with the class's own checks and for a block of any length.
pub fn retire_slowly(common: &Common, live: Claimed) -> Option<Free> {
    let (key, place, mut freed) = (common.secrets.key, live.place(), None);
    let checks = common.classes.plan(live.array().class).checks;
    let left = Contents::of(Baseline, key, checks.form, live.retire(checks.atomic, &mut freed)?, place);
    if place.size <= DENSE {
        left.write(Baseline, place)
    } else {
        left.write_sparsely(Baseline, place)
    }
    freed
}

/// Whether the block at `place` can become `size` bytes where it is, without wasting much of its slot of `len`.
#[inline(always)]
pub fn can_hold(len: usize, place: Place, size: usize) -> bool {
    size < len - place.offset
        && size <= LARGEST_SMALL
        && (size >= place.size || !policy::should_move(len, place.size, size))
}

/// Makes a block `size` bytes long, which its slot can hold. Fails if another thread is seen to free it first.
#[inline(always)]
pub fn resize(isa: impl Isa, key: &MacKey, atomic: bool, live: Claimed, size: usize) -> Option<usize> {
    let (place, watched) = (live.place(), live.slot().1.state() == SlotState::Watched);
    let mut slot = None;
    let (span, resized) = (live.retire(atomic, &mut slot)?, Place { size, ..place });
    Canary::erase(span, place);
    if size < place.size {
        wipe_range(span, resized.end()..place.end());
    }
    Canary::of(isa, key, span, resized).write();
    Some(slot?.hand_out(resized, watched))
}
