//! Resizing a large block without copying it: within its slot, by moving its second guard, or by moving its whole mapping.

use super::damage::{canary_of, place_of};
use super::mapping::{self, BlockMapping};
use super::record::Large;
use super::supply::Supply;
use crate::defence::canary::{self, LONG_LEN};
use crate::defence::free_check::wipe_range;
use crate::heap::common::Common;
use crate::heap::space::policy;
use crate::sys::{Place, Readable, page_size};

/// The length of a mapping for a block at `place`, unless no block can be so large.
pub fn len_for(place: Place) -> Option<usize> {
    isize::try_from(place.size).ok()?;
    mapping::len_for(place.end() + canary::LEN)
}

/// Makes the block of `large`, which is in the slot `mapping`, `size` bytes long, if that suits the slot. Answers with its address.
pub fn resize_in_slot(supply: &Supply, large: &Large, mapping: &mut BlockMapping, size: usize) -> Option<usize> {
    let (common, before) = (supply.common, place_of(large.block()));
    let needs = len_for(Place { size, ..before })? - 2 * page_size();
    let wastes_slot = size < before.size && policy::should_move(mapping.capacity(), before.size, size);
    if needs > mapping.capacity() || size > supply.slot_limit() || wastes_slot {
        return None;
    }
    if needs > mapping.usable()?.len() {
        mapping.set_usable(mapping.capacity(), &common.guards).then_some(())?;
    }
    move_canary(common, large, mapping, size)
}

/// Makes the block of `large`, whose memory is `mapping`, `size` bytes long. Answers with its address.
pub fn stretch(
    supply: &Supply,
    large: &'static Large,
    mapping: &mut BlockMapping,
    size: usize,
    may_move: bool,
) -> Option<usize> {
    let common = supply.common;
    // Addresses that are packed, or that will be parked, must not be unmapped even for a moment.
    let may_unmap = mapping.is_movable() && common.parked.is_none();
    let after = Place { size, ..place_of(large.block()) };
    let (len, usable) = (len_for(after)?, mapping.usable()?.len());
    if len > mapping.len() {
        (may_move && may_unmap).then(|| grow(supply, large, mapping, len))??;
    }
    let needed = after.end() + canary::LEN;
    let roomy = (needed + policy::slack(size)).min(mapping.capacity());
    let wanted = if needed > usable {
        roomy
    } else if usable > roomy + page_size() {
        needed
    } else {
        usable
    };
    mapping.set_usable(wanted, &common.guards).then_some(())?;
    if wanted < usable {
        if !may_unmap {
            mapping.pin();
        }
        mapping.release_room(|left| supply.index.shorten(large, left.min(large.range().len())));
    }
    let address = move_canary(common, large, mapping, size)?;
    if large.range() != mapping.range() {
        supply.index.register(large, mapping.range());
    }
    if wanted > usable {
        common.note_fresh(wanted - usable);
    }
    Some(address)
}

/// Ends the block of `large` after `size` bytes, which are usable, and answers with its address.
fn move_canary(common: &Common, large: &Large, mapping: &BlockMapping, size: usize) -> Option<usize> {
    let (usable, before) = (mapping.usable()?, place_of(large.block()));
    let after = Place { size, ..before };
    wipe_range(usable, before.end().min(after.end())..before.end() + LONG_LEN);
    if large.is_page_aligned()
        && let Some(witness) = canary::witness_after(before.end())
    {
        usable.clear(witness);
    }
    canary_of(common, large, usable, after).write(usable);
    large.set_block(usable.start() + after.offset, size);
    Some(large.block().address)
}

/// Lengthens a mapping to `len` bytes and room for more, and holds back any addresses that it leaves.
fn grow(supply: &Supply, large: &'static Large, mapping: &mut BlockMapping, len: usize) -> Option<()> {
    let (guards, usable) = (&supply.common.guards, mapping.usable()?.len());
    supply.index.forget(large);
    let roomy = len.saturating_add(policy::room_to_grow(mapping.len(), len));
    let Ok(left) = mapping.grow(roomy, guards).or_else(|()| mapping.grow(len, guards)) else {
        let _ = mapping.set_usable(usable, guards);
        supply.index.register(large, mapping.range());
        return None;
    };
    if let Some(left) = left {
        supply.hold_back_left(large, left);
    }
    Some(())
}
