//! Object IDs, from ViK: a tagged pointer carries its block's random ID in its top 16 bits.
//!
//! The ID is kept out of band and is zero unless the block is live and has been tagged, so a check
//! is one comparison. A tagged small block has a state of its own, which sends its `free` the slow
//! way; blocks that are never tagged pay nothing.

use super::Heap;
use super::large::Large;
use super::sub_bag::{Slot, SubBag};
use crate::report::{Call, Fault, Kind};
use crate::sys::Link;
use crate::sys::atomic::{AtomicU16, Relaxed};

const SHIFT: u32 = 48;

/// For each page, modulo 128 MiB, the sub-bag and the large block in which a check last passed. They
/// save the walk down the address maps, and are only candidates, so all heaps can share them.
static SUB_BAG_HINTS: [Link<SubBag>; HINTS] = [const { Link::new() }; HINTS];
static LARGE_HINTS: [Link<Large>; HINTS] = [const { Link::new() }; HINTS];
const HINTS: usize = 1 << 15;

#[inline(always)]
fn hint<T>(hints: &[Link<T>; HINTS], pointer: usize) -> &Link<T> {
    &hints[(pointer >> 12) % HINTS]
}

/// Points a hint at `target`. One that does already is not written, so that threads can share its line.
fn leave_hint<T>(hints: &[Link<T>; HINTS], pointer: usize, target: Option<&'static T>) {
    if !hint(hints, pointer).is(target) {
        hint(hints, pointer).set(target);
    }
}

/// Whether `pointer` lies in the mapping of `large`, and carries its ID.
#[inline(always)]
fn has_large_id(large: &Large, pointer: usize) -> bool {
    large.holds(untag(pointer)) && large.id.load(Relaxed) == (pointer >> SHIFT) as u16
}

/// Whether `pointer` lies in a slot of `sub_bag`, and carries that slot's ID.
#[inline(always)]
fn has_id(sub_bag: &SubBag, pointer: usize) -> bool {
    let id = sub_bag.index_within(untag(pointer)).and_then(|index| sub_bag.ids.get().get(index));
    id.is_some_and(|id| id.load(Relaxed) == (pointer >> SHIFT) as u16)
}

/// The address in a pointer that may be tagged.
#[inline(always)]
pub fn untag(pointer: usize) -> usize {
    pointer % (1 << SHIFT)
}

impl Slot {
    /// Invalidates every tagged pointer to the slot's block.
    pub(super) fn clear_id(self) {
        if let Some(id) = self.grid().ids.get().get(self.index()) {
            id.store(0, Relaxed);
        }
    }
}

impl Heap {
    /// Gives the live block around `pointer` an ID if it has none, and answers with `pointer` tagged.
    /// What is in no live block, is tagged already, or can get no ID for lack of memory, comes back as it is.
    pub fn tag(&self, pointer: usize) -> usize {
        let Some(id) = self.id_for(pointer) else { return pointer };
        while id.load(Relaxed) == 0 {
            let _ = id.compare_exchange(0, self.stream.next(self.key)[0] as u16, Relaxed, Relaxed);
        }
        usize::from(id.load(Relaxed)) << SHIFT | pointer
    }

    fn id_for(&self, address: usize) -> Option<&'static AtomicU16> {
        let Some(found) = self.find(address) else {
            return self.large.find(address).filter(|large| large.is_live()).map(|large| &large.id);
        };
        let sub_bag = found.slot.grid();
        let id = sub_bag.ids.make(sub_bag.capacity())?.get(found.slot.index())?;
        found.record.tag(found.word).then_some(id)
    }

    /// Whether a hint shows `pointer` to be the tagged pointer of a live block. It takes no lock.
    #[inline(always)]
    pub fn is_hinted_current(pointer: usize) -> bool {
        match hint(&SUB_BAG_HINTS, pointer).get() {
            Some(sub_bag) => has_id(sub_bag, pointer),
            None => hint(&LARGE_HINTS, pointer).get().is_some_and(|large| has_large_id(large, pointer)),
        }
    }

    /// Whether `pointer` is the tagged pointer of a live small block. If so, it leaves a hint.
    #[inline]
    fn is_current_in_slot(&self, pointer: usize) -> bool {
        let Some(sub_bag) = self.sub_bags.get(pointer).filter(|sub_bag| has_id(sub_bag, pointer)) else { return false };
        leave_hint(&SUB_BAG_HINTS, pointer, Some(sub_bag));
        true
    }

    /// The address in `pointer`, unless that has a tag which is not its block's. That is reported as
    /// `kind`, or for `free` as an invalid one if there is no sign of a block.
    #[inline]
    pub fn admit(&self, pointer: usize, kind: Kind, call: impl FnOnce() -> Call) -> Option<usize> {
        let address = untag(pointer);
        if address == pointer || self.is_current_in_slot(pointer) {
            Some(address)
        } else {
            self.admit_other(pointer, kind, call)
        }
    }

    #[inline(never)]
    fn admit_other(&self, pointer: usize, kind: Kind, call: impl FnOnce() -> Call) -> Option<usize> {
        let address = untag(pointer);
        let large = self.large.find(address);
        if large.is_some_and(|large| has_large_id(large, pointer)) {
            leave_hint(&LARGE_HINTS, pointer, large);
            leave_hint(&SUB_BAG_HINTS, pointer, None);
            return Some(address);
        }
        let block =
            self.find(address).and_then(|found| found.slot.block(found.record)).or(large.map(|large| large.block()));
        let kind = if block.is_none() && kind == Kind::DoubleFree { Kind::InvalidFree } else { kind };
        self.report(Fault::new(kind, if block.is_some() { address } else { pointer }, block), call());
        None
    }
}
