//! The allocator's half of `s2alloc cc`'s checks at each use, after ViK.
//!
//! A shadow has a byte for each 16 of the heap. Compiled code compares that with the top byte of its pointer, and asks
//! here if they differ. The shadow only filters: the answer comes from the block's record, so a byte that is out of date
//! costs time, and never makes a false report.

use s2alloc_inspect::compiled::GranuleMap;

use super::ids::{Ids, untag};
use super::side_table::PerBlock;
use crate::heap::Heap;
use crate::heap::lookup::Location;
use crate::options::{Key, Options};
use crate::report::{Block, Detail, Fault, Kind};
use crate::sys::atomic::{AtomicU16, Relaxed};
use crate::sys::{ADDRESS_BITS, process};

/// The shadow of a live block whose pointers have no ID, and of all that is not the heap.
pub const LIVE: u8 = 0;
/// The shadow of a freed block. The values in between are IDs.
pub const FREED: u8 = u8::MAX;
const ID_SHIFT: u32 = 56;
/// The addresses that get bytes of their own. On AArch64 they are fewer, for the sake of emulators.
const SPAN: usize = if cfg!(target_arch = "x86_64") { 1 << 47 } else { 1 << 38 };
/// Only so much of a freed block is marked. An access to the rest faults.
const MOST_MARKED: usize = 16 << 20;

/// One heap's shadow.
pub struct Uses {
    /// The bytes.
    pub shadow: GranuleMap,
    /// The last ID of each slot and large record, if pointers have IDs.
    last_ids: Option<PerBlock<AtomicU16>>,
}

impl Uses {
    /// One for these options, if they ask for it and there is room.
    pub fn new(options: &Options) -> Option<Self> {
        options.is_on(Key::Uses).then_some(())?;
        let shadow = GranuleMap::new(SPAN.min(process::facts().address_space))?;
        Some(Self { shadow, last_ids: options.tags_pointers.then(PerBlock::default) })
    }

    /// Whether pointers have IDs.
    pub fn tags(&self) -> bool {
        self.last_ids.is_some()
    }

    /// Notes a new block, and answers with the pointer that the program is to have.
    ///
    /// A slot's IDs start at random and then go in turn, so no two of 254 in a row are alike.
    pub fn allocated(&self, heap: &Heap, ids: &Ids, address: usize, size: usize) -> usize {
        let id = self.last_ids.as_ref().and_then(|last_ids| {
            let location = heap.locate(address)?;
            let last = last_ids.make_at(location)?;
            let before = Some(last.load(Relaxed)).filter(|&id| id != 0);
            let id = before.unwrap_or_else(|| heap.common.secrets.draw() as u16) % u16::from(FREED - 1) + 1;
            last.store(id, Relaxed);
            ids.assign(location, id << (ID_SHIFT - ADDRESS_BITS)).map(|()| id as u8)
        });
        self.shadow.fill(address, size, id.unwrap_or(LIVE));
        address | usize::from(id.unwrap_or(0)) << ID_SHIFT
    }

    /// Notes a block that has been resized, and keeps its ID.
    pub fn resized(&self, ids: &Ids, location: Location, old: Block, new: Block) {
        // Growth by small steps must not take quadratic time.
        let kept = if new.address == old.address {
            old.size.min(new.size) / GranuleMap::GRANULE * GranuleMap::GRANULE
        } else {
            0
        };
        if new.address != old.address {
            self.freed(old);
        }
        self.shadow.fill(new.address + kept, new.size - kept, self.id_of(ids, location));
    }

    /// Notes a block that has been freed, before its memory can serve again.
    pub fn freed(&self, block: Block) {
        self.shadow.fill(block.address, block.size.min(MOST_MARKED), FREED);
    }

    fn id_of(&self, ids: &Ids, location: Location) -> u8 {
        if self.tags() { (ids.of(location) >> (ID_SHIFT - ADDRESS_BITS)) as u8 } else { LIVE }
    }

    /// The fault in an access that the shadow has stopped. If there is none, the shadow is put right.
    pub fn judge(&self, heap: &Heap, ids: &Ids, pointer: usize, access: Detail) -> Option<Fault> {
        let (address, id) = (untag(pointer), if self.tags() { (pointer >> ID_SHIFT) as u8 } else { LIVE });
        let found = heap.locate(address).and_then(|location| Some((location, location.block()?)));
        let stale = |block| Some(Fault::new(Kind::UseAfterFree, address, block).with(access));
        match found.map(|(location, (block, is_live))| (block, is_live, self.id_of(ids, location))) {
            Some((block, false, _)) => return stale(Some(block)),
            Some((_, true, current)) if id != LIVE && id != current => return stale(None),
            Some((_, true, current)) => self.shadow.fill(address, 1, current),
            None => self.shadow.fill(address, 1, LIVE),
        }
        None
    }
}
