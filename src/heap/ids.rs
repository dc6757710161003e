//! Object IDs, from ViK: a tagged pointer carries its block's random ID in its top 16 bits.
//!
//! The ID is kept out of band and is zero unless the block is live and has been tagged, so a check
//! is one comparison. A tagged small block has a state of its own, which sends its `free` the slow
//! way; blocks that are never tagged pay nothing.

use super::Heap;
use super::sub_bag::Slot;
use crate::report::{Call, Fault, Kind};
use crate::sys::atomic::{AtomicU16, Relaxed};

const SHIFT: u32 = 48;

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
            let _ = id.compare_exchange(0, self.stream.next(&self.key)[0] as u16, Relaxed, Relaxed);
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

    /// Whether `pointer` is the tagged pointer of a live small block. It takes no lock.
    #[inline(always)]
    pub fn is_current_in_slot(&self, pointer: usize) -> bool {
        let id = self.sub_bags.get(pointer).and_then(|sub_bag| sub_bag.ids.get().get(sub_bag.index_at(untag(pointer))));
        id.is_some_and(|id| usize::from(id.load(Relaxed)) == pointer >> SHIFT)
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
        if large.is_some_and(|large| usize::from(large.id.load(Relaxed)) == pointer >> SHIFT) {
            return Some(address);
        }
        let block =
            self.find(address).and_then(|found| found.slot.block(found.record)).or(large.map(|large| large.block()));
        let kind = if block.is_none() && kind == Kind::DoubleFree { Kind::InvalidFree } else { kind };
        self.report(Fault::new(kind, if block.is_some() { address } else { pointer }, block), call());
        None
    }
}
