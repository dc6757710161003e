//! Small blocks, the slow way: finding out what is wrong, reporting it, and repairing it so that
//! the heap is sound whether or not the program goes on.

use core::sync::atomic::fence;

use super::bin::clear_for_use;
use super::sub_bag::{FreeSlot, LiveSlot, OpenSlot, Slot, block_in};
use crate::defence::canary::Canary;
use crate::defence::free_check::Contents;
use crate::heap::common::Common;
use crate::heap::request::Claim;
use crate::report::{Call, Detail, Fault, Kind};
use crate::sys::atomic::Acquire;
use crate::sys::{Baseline, Disowned, Readable, Record};

/// Checks a block in `slot` before it is freed or resized. Fails if none starts at the pointer.
pub fn examine<'a>(
    common: &Common,
    slot: Slot,
    disowned: &'a mut Disowned,
    claim: Claim,
    call: Call,
) -> Option<LiveSlot<'a>> {
    let address = disowned.pointer();
    let Some(live) = LiveSlot::find(slot.array(), disowned, true) else {
        let block = block_in(slot, slot.record());
        let kind =
            if block.is_some_and(|block| block.address == address) { Kind::DoubleFree } else { Kind::InvalidFree };
        common.report(Fault::new(kind, address, block), call);
        return None;
    };
    let (canary, record) = (Canary::of(Baseline, common.secrets.key, live.span(), live.place()), live.record());
    if !canary.is_intact() {
        let damage = overflow(common, live.span().view(), slot, record);
        // A racing free wipes the canary, but only after it has changed the record.
        fence(Acquire);
        if slot.record() != record {
            freed_twice(common, slot, call);
            return None;
        }
        damage.into_iter().for_each(|fault| common.report(fault, call));
        canary.repair();
    }
    if let Some(detail) = claim.mismatch(address, live.place().size) {
        common.report(Fault::new(Kind::WrongSize, address, block_in(slot, record)).with(detail), call);
    }
    Some(live)
}

/// The overflow that the live block in `slot`, whose bytes are `memory`, has had; if any.
pub fn overflow(common: &Common, memory: impl Readable, slot: Slot, record: Record) -> Option<Fault> {
    let canary = Canary::of(Baseline, common.secrets.key, memory, record.place());
    let wiped = common.classes.plan(slot.array().class).checks.form.wiped;
    let (at, change) = (!canary.is_intact()).then(|| canary.damage(wiped))??;
    Some(Fault::new(Kind::Overflow, memory.start() + at, block_in(slot, record)).with(Detail::Changed(change)))
}

/// Checks all of a free slot, and zeroes it if it is damaged. Answers whether it was sound.
#[inline(never)]
pub fn check_free(common: &Common, slot: &FreeSlot, call: Call) -> bool {
    let (record, span) = (slot.record(), slot.span());
    if record.is_live() {
        freed_twice(common, slot.slot(), call);
        return false;
    }
    let form = common.classes.plan(slot.slot().array().class).checks.form;
    let left = Contents::left_by(Baseline, common.secrets.key, form, span, record);
    if left.is_intact(Baseline) {
        return true;
    }
    if let Some((at, change)) = left.damage() {
        let fault = Fault::new(Kind::WriteAfterFree, span.start() + at, block_in(slot.slot(), record));
        common.report(fault.with(Detail::Changed(change)), call);
    }
    span.clear(0..span.len());
    slot.note_zeroed();
    false
}

/// [`check_free`], unless the slot has never been used.
pub fn check_if_used(common: &Common, slot: &FreeSlot, call: Call) -> bool {
    slot.record() == Record::UNUSED || check_free(common, slot, call)
}

/// The first slot from `next` that is clear for use, after any damage to it has been reported and repaired.
pub fn first_sound(common: &Common, mut next: impl FnMut() -> Option<FreeSlot>, call: Call) -> Option<OpenSlot> {
    loop {
        let slot = next()?;
        let form = common.classes.plan(slot.slot().array().class).checks.form;
        let slot = slot.open();
        if clear_for_use(Baseline, common.secrets.key, form, &slot) {
            return Some(slot);
        }
        let slot = slot.close();
        check_free(common, &slot, call);
        // Only two frees that raced leave a right to a slot that is live.
        if !slot.record().is_live() {
            return Some(slot.open());
        }
    }
}

/// Reports a slot that two racing frees have both taken.
#[cold]
pub fn freed_twice(common: &Common, slot: Slot, call: Call) {
    let block = block_in(slot, slot.record());
    common.report(Fault::new(Kind::DoubleFree, block.map_or(0, |block| block.address), block), call);
}
