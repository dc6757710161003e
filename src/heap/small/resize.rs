//! `realloc` within a slot.

use super::class::LARGEST_SMALL;
use super::sub_bag::LiveSlot;
use crate::defence::canary::Canary;
use crate::defence::free_check::wipe_range;
use crate::heap::space::policy;
use crate::sys::{Isa, MacKey, Place, Readable, SlotState};

/// Whether the block can become `size` bytes where it is, without wasting much of its slot.
#[inline(always)]
pub fn fits(live: &LiveSlot, size: usize) -> bool {
    let (len, place) = (live.span().len(), live.place());
    size < len - place.offset
        && size <= LARGEST_SMALL
        && (size >= place.size || !policy::should_move(len, place.size, size))
}

/// Makes a block `size` bytes long, which [`fits`]. Fails if another thread is seen to free it first.
#[inline(always)]
pub fn resize(isa: impl Isa, key: &MacKey, atomic: bool, live: LiveSlot, size: usize) -> Option<usize> {
    let (place, watched) = (live.place(), live.record().state() == SlotState::Watched);
    let slot = live.retire(atomic)?;
    let (span, resized) = (slot.span(), Place { size, ..place });
    Canary::erase(span, place);
    if size < place.size {
        wipe_range(span, resized.end()..place.end());
    }
    Canary::of(isa, key, span, resized).write();
    Some(slot.fit(resized)?.hand_out(watched))
}
