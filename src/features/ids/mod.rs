//! Object IDs, from ViK: a tagged pointer carries its block's random ID in its top 16 bits.
//!
//! The ID is kept out of band and is zero unless the block is live and has been tagged, so a check
//! is one comparison. A tagged small block is watched, which sends its `free` the slow way; blocks
//! that are never tagged pay nothing.

use crate::features::side_table::{SideTable, coordinates};
use crate::heap::Heap;
use crate::heap::lookup::Location;
use crate::report::{Call, Fault, Kind};
use crate::sys::atomic::{AtomicU16, Relaxed};
use crate::sys::{ADDRESS_BITS, Link, meta};

/// The IDs in one sub-bag, or that of one large block.
struct Tagged {
    /// Any of the locations that they are for.
    among: Location,
    ids: &'static [AtomicU16],
}

/// For each page, modulo 128 MiB, the IDs among which a check last passed. They save the walk down the
/// address maps, and are only candidates, so all heaps can share them.
static HINTS: [Link<Tagged>; 1 << 15] = [const { Link::new() }; 1 << 15];

#[inline(always)]
fn hint(pointer: usize) -> &'static Link<Tagged> {
    &HINTS[(pointer >> 12) % HINTS.len()]
}

/// Drops every hint, before metadata is unmapped.
pub fn forget_hints() {
    HINTS.iter().filter(|hint| hint.get().is_some()).for_each(|hint| hint.set(None));
}

impl Tagged {
    /// Whether `pointer` lies in one of these blocks' slots or mappings, and carries that block's ID.
    #[inline(always)]
    fn admits(&self, pointer: usize) -> bool {
        let index = match self.among {
            Location::Slot(slot) => slot.array().slot_at(untag(pointer)).map(|slot| slot.index()),
            // A block's addresses change only as it ends or is resized, and the ID must match all the same.
            Location::Large(large) => large.seems_to_hold(untag(pointer)).then_some(0),
        };
        index
            .and_then(|index| self.ids.get(index))
            .is_some_and(|id| id.load(Relaxed) == (pointer >> ADDRESS_BITS) as u16)
    }
}

/// The address in a pointer that may be tagged.
#[inline(always)]
pub fn untag(pointer: usize) -> usize {
    pointer % (1 << ADDRESS_BITS)
}

/// Whether a hint shows `pointer` to be the tagged pointer of a live block. One with no tag may pass too. It takes no lock.
#[inline(always)]
pub fn is_hinted_current(pointer: usize) -> bool {
    hint(pointer).get().is_some_and(|tagged| tagged.admits(pointer))
}

/// The IDs of one heap's blocks.
#[derive(Default)]
pub struct Ids(SideTable<Tagged>);

impl Ids {
    /// Gives the live block around `pointer` an ID if it has none, and answers with `pointer` tagged.
    /// What is in no live block, is tagged already, or can get no ID for lack of memory, comes back as it is.
    pub fn tag(&self, heap: &Heap, pointer: usize) -> usize {
        let Some(id) = heap.locate(pointer).and_then(|location| self.id_for(location)) else { return pointer };
        while id.load(Relaxed) == 0 {
            let _ = id.compare_exchange(0, heap.common.secrets.draw() as u16, Relaxed, Relaxed);
        }
        usize::from(id.load(Relaxed)) << ADDRESS_BITS | pointer
    }

    /// Gives a new block this ID, if there is memory for that.
    pub fn assign(&self, location: Location, id: u16) -> Option<()> {
        self.id_for(location).map(|place| place.store(id, Relaxed))
    }

    /// The ID of the block at `location`, or zero.
    pub fn of(&self, location: Location) -> u16 {
        self.existing(location).map_or(0, |id| id.load(Relaxed))
    }

    #[inline]
    fn existing(&self, location: Location) -> Option<&'static AtomicU16> {
        let (number, index, _) = coordinates(location);
        self.0.get(number)?.ids.get(index)
    }

    fn id_for(&self, location: Location) -> Option<&'static AtomicU16> {
        let (number, index, count) = coordinates(location);
        let tagged =
            self.0.get_or_make(number, || Some(Tagged { among: location, ids: meta::zeroed_slice(count)? }))?;
        let is_live = match location {
            Location::Slot(slot) => slot.watch(),
            Location::Large(large) => large.is_live(),
        };
        tagged.ids.get(index).filter(|_| is_live)
    }

    /// Invalidates every tagged pointer to a block that has just been ended.
    #[inline]
    pub fn clear(&self, location: Location) {
        if let Some(id) = self.existing(location) {
            id.store(0, Relaxed);
        }
    }

    /// Whether `pointer` has no tag, or its block's. Any other is reported as `kind`, or for `free` as an
    /// invalid one if there is no sign of a block.
    #[inline]
    pub fn admit(&self, heap: &Heap, pointer: usize, kind: Kind, call: impl FnOnce() -> Call) -> bool {
        pointer == untag(pointer) || self.admit_tagged(heap, pointer, kind, call)
    }

    #[inline(never)]
    fn admit_tagged(&self, heap: &Heap, pointer: usize, kind: Kind, call: impl FnOnce() -> Call) -> bool {
        let location = heap.locate(untag(pointer));
        let tagged = location.and_then(|location| self.0.get(coordinates(location).0));
        if tagged.is_some_and(|tagged| tagged.admits(pointer)) {
            // A hint that is right already is not written, so that threads can share its line.
            if !hint(pointer).is(tagged) {
                hint(pointer).set(tagged);
            }
            return true;
        }
        let block = location.and_then(Location::block).map(|(block, _)| block);
        let kind = if block.is_none() && kind == Kind::DoubleFree { Kind::InvalidFree } else { kind };
        heap.common.report(Fault::new(kind, if block.is_some() { untag(pointer) } else { pointer }, block), call());
        false
    }
}
