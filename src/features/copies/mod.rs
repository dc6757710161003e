//! `copies`, after snmalloc's guarded `memcpy`: how far a copy may go from an address. It takes no lock.

use super::ids::untag;
use crate::heap::Heap;
use crate::heap::lookup::Location;
use crate::heap::small::sub_bag::SubBag;
use crate::report::{Detail, Fault, Kind};
use crate::sys::{Shortcut, page_size};

/// The value of `copies` that reads records.
pub const EXACT: usize = 2;

/// [`room`] for the usual pointer, which has no tag and lies in a slot that `sub_bags` leads to.
#[inline(always)]
pub fn quick_room(sub_bags: &Shortcut<SubBag, 12>, pointer: usize, exact: bool) -> Option<usize> {
    let sub_bag = sub_bags.get(pointer)?;
    let (record, within) = sub_bag.record_at(pointer)?;
    if !exact {
        return Some(sub_bag.stride() - within);
    }
    record.is_live().then(|| record.place().size.saturating_sub(within.wrapping_sub(record.place().offset)))
}

/// Whether `pointer` is above or below all that the heap has ever had, as the first stack and the program's own data are.
#[inline(always)]
pub fn is_far_from(heap: &Heap, pointer: usize) -> bool {
    !heap.small.directory.bounds.contains(untag(pointer)) && !heap.large.index.bounds.contains(untag(pointer))
}

/// The bytes from `pointer` to the end of its slot, or if `exact` of its live block. Outside the heap there is no end.
#[inline(always)]
pub fn room(heap: &Heap, pointer: usize, exact: bool) -> usize {
    let address = untag(pointer);
    let (start, len) = match heap.locate(address) {
        None => return usize::MAX,
        Some(Location::Slot(slot)) if !exact => (slot.start(), slot.array().stride()),
        Some(Location::Slot(slot)) => {
            let record = slot.record();
            (slot.start() + record.place().offset, if record.is_live() { record.place().size } else { 0 })
        }
        Some(Location::Large(large)) => (large.block().address, if large.is_live() { large.block().size } else { 0 }),
    };
    len.saturating_sub(address.wrapping_sub(start))
}

/// The bytes from `pointer` on that can be touched without a fault, and without harm to any other block.
pub fn harmless(heap: &Heap, pointer: usize) -> usize {
    match (room(heap, pointer, false), heap.locate(untag(pointer))) {
        (room @ 1.., Some(Location::Large(_))) => (pointer + room).next_multiple_of(page_size()) - pointer,
        (room, _) => room,
    }
}

/// The fault in an `access` at `pointer` that has too little [`room`].
pub fn fault(heap: &Heap, pointer: usize, access: Detail) -> Fault {
    let found = heap.locate(untag(pointer)).and_then(Location::block);
    let kind = match (found, access) {
        (Some((_, false)), Detail::Write(_)) => Kind::WriteAfterFree,
        (Some((_, false)), _) => Kind::UseAfterFree,
        (_, Detail::Write(_)) => Kind::Overflow,
        _ => Kind::OverRead,
    };
    Fault::new(kind, untag(pointer), found.map(|(block, _)| block)).with(access)
}
