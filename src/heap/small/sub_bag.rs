//! A sub-bag: a run of slots of one class, with their records and bitmaps; and the shelves that sub-bags lie on.
//!
//! Any thread may read a record. All else belongs to the sub-bag's keeper: the arena whose shelf it is on,
//! or the pool if it is on none. The header is atomic only so as to be shared.

use core::ops::Range;

use super::class::{BATCHED, Class, Plan};
use crate::heap::list::{Links, List, Listed};
use crate::report::Block;
use crate::sys::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64, AtomicUsize, Relaxed};
use crate::sys::bits::{mask, ones, within};
use crate::sys::{FreeSlot, Keeper, Link, LiveSlot, Record, SlotArray, SlotRef, meta, page_size};

/// A sub-bag.
pub type SubBag = SlotArray<Header>;
/// The name of a slot.
pub type Slot = SlotRef<Header>;
/// The right to a slot that has no block.
pub type Free = FreeSlot<Header>;
/// The right to a slot whose block the program has given up.
pub type Claimed<'a> = LiveSlot<'a, Header>;
/// Places for slots that change hands together.
pub type Batch = [Option<Free>];

/// The most pages in a sub-bag, so that a set of them is one word.
pub const PAGES: usize = 64;
/// Stands in the place of a bin while a sub-bag is on a private shelf. It wraps round to the last bin.
const PRIVATE: u8 = 2 * BATCHED as u8 - 1;

/// The sub-bags of one class that serve the same takers. Those that have free slots are listed, in turn.
pub struct Shelf {
    /// That list.
    pub sub_bags: List<SubBag>,
    /// The arena whose lock guards them.
    pub arena: usize,
    /// Their class.
    pub class: Class,
    /// Whether its sub-bags are for its maker alone: they have never been used, and never leave.
    pub is_private: bool,
    /// The bytes of pages that have been made resident for it.
    pub grown: AtomicUsize,
}

impl Shelf {
    /// An empty shelf.
    pub fn new(arena: usize, class: Class, is_private: bool) -> Option<&'static Self> {
        Some(meta::place(Self { sub_bags: List::default(), arena, class, is_private, grown: AtomicUsize::new(0) })?)
    }
}

/// Where a sub-bag's freed slots go.
#[derive(Clone, Copy)]
pub enum FreeRoute {
    /// To the freeing thread's bin for this class.
    Cache(Class),
    /// Straight home, since the shelf is private.
    SubBag,
}

/// A number that only the holder of a lock changes.
#[derive(Default)]
pub struct Count(AtomicU16);

impl Count {
    /// The number.
    #[inline(always)]
    pub fn get(&self) -> usize {
        usize::from(self.0.load(Relaxed))
    }

    /// Adds to the number, and answers with what it was.
    #[inline(always)]
    pub fn add(&self, more: usize) -> usize {
        let before = self.get();
        self.set(before + more);
        before
    }

    /// Changes the number.
    #[inline(always)]
    pub fn set(&self, value: usize) {
        self.0.store(value as u16, Relaxed);
    }
}

/// A sub-bag's bitmaps, besides that of the slots that its keeper holds. Those are free unless dead or parked.
#[derive(Clone, Copy)]
pub enum Bitmap {
    /// The slot is never handed out: it is spare, or touches a guard page.
    Dead,
    /// The slot is parked. This and the rest exist only in a heap that parks.
    Parked,
    /// For whoever unparks slots, who may have to do so with no memory left.
    Scratch,
    /// Likewise.
    MoreScratch,
}

/// What a sub-bag knows besides its geometry. The fields that `free` and a return read come first.
#[repr(C)]
pub struct Header {
    /// See [`SubBag::bin`].
    bin: AtomicU8,
    /// The class of its slots.
    pub class: Class,
    /// Whether it is in its arena's idle list, and has had slots back since it was last looked at there.
    pub queue: AtomicU8,
    /// The slots that its keeper holds and may hand out.
    pub free: Count,
    /// The slots that came back since pages were last released, and have not left again.
    pub idle: Count,
    /// Its shelf, which it is listed on while it has free slots.
    pub shelf: Link<Shelf>,
    bits: &'static [AtomicU64],
    /// Its key in side tables.
    pub number: usize,
    /// The pages that may be in memory.
    pub resident: AtomicU64,
    /// The pages that are guards.
    pub guards: AtomicU64,
    /// The pages that have been released, and not used since.
    pub released: AtomicU64,
    /// The slots that are not dead.
    pub usable: Count,
    /// The slot that is taken first. Those above it follow, and then those below.
    pub origin: Count,
    /// The mappings that its guards cost.
    pub mappings: Count,
    /// Not zero while it has never been on a shelf.
    pub unused: Count,
    links: [Links<SubBag>; 2],
    /// The sub-bag that was made before this one.
    pub older: Option<&'static SubBag>,
    /// Where in a reserve each slot was last put, if neighbours are checked.
    pub last_seen: &'static [AtomicU32],
}

impl Listed for SubBag {
    fn links(&self) -> &[Links<Self>; 2] {
        &self.links
    }
}

/// Makes a sub-bag with records for `capacity` slots, and no memory yet.
pub fn new(
    class: Class,
    plan: &Plan,
    capacity: usize,
    number: usize,
    older: Option<&'static SubBag>,
) -> Option<&'static SubBag> {
    let bitmaps = 1 + if plan.parks { Bitmap::MoreScratch } else { Bitmap::Dead } as usize;
    let bits = meta::zeroed_slice(capacity.div_ceil(64) * bitmaps)?;
    let (bin, queue, free, idle, shelf, resident, guards, released, usable, origin, mappings, unused) =
        Default::default();
    let links = Default::default();
    let last_seen = meta::zeroed_slice(if plan.neighbours == 0 { 0 } else { capacity })?;
    #[rustfmt::skip]
    let header = Header {
        bin, class, queue, free, idle, shelf, bits, number, resident, guards, released,
        usable, origin, mappings, unused, links, older, last_seen,
    };
    SlotArray::new(capacity, class.slot_size(), header)
}

/// Sets or clears bits in a word that the caller's lock guards.
#[inline(always)]
pub fn assign(word: &AtomicU64, bits: u64, on: bool) {
    let old = word.load(Relaxed);
    word.store(if on { old | bits } else { old & !bits }, Relaxed);
}

/// The block that `record` describes, unless the slot has never had one.
pub fn block_in(slot: Slot, record: Record) -> Option<Block> {
    let place = record.last_place();
    (record != Record::UNUSED).then(|| Block { address: slot.start() + place.offset, size: place.size })
}

impl SubBag {
    /// The index of the bin that takes its freed slots. It is the last, which takes none, if they do not move in batches.
    #[inline(always)]
    pub fn bin(&self) -> usize {
        usize::from(self.bin.load(Relaxed)) % BATCHED
    }

    /// Where its freed slots go.
    pub fn route(&self) -> FreeRoute {
        if self.bin.load(Relaxed) == PRIVATE { FreeRoute::SubBag } else { FreeRoute::Cache(self.class) }
    }

    /// Puts it on `shelf`, though not in its list.
    pub fn shelve(&self, shelf: &'static Shelf) {
        self.bin.store(if shelf.is_private { PRIVATE } else { self.class.bin() as u8 }, Relaxed);
        self.unused.set(0);
        self.shelf.set(Some(shelf));
    }

    /// Lists it last on its shelf, now that it has a free slot again.
    #[cold]
    pub fn relist(&'static self) {
        self.shelf.get().into_iter().for_each(|shelf| shelf.sub_bags.push_back(self));
    }

    /// One bitmap; empty if the sub-bag was made without it.
    #[inline(always)]
    pub fn bitmap(&self, bitmap: Bitmap) -> &'static [AtomicU64] {
        let words = self.capacity().div_ceil(64);
        self.bits.get(bitmap as usize * words..(bitmap as usize + 1) * words).unwrap_or(&[])
    }

    /// One word of a bitmap.
    #[inline(always)]
    pub fn bits(&self, bitmap: Bitmap, word: usize) -> u64 {
        self.bitmap(bitmap).get(word).map_or(0, |bits| bits.load(Relaxed))
    }

    /// Readies a sub-bag that has just been given zero memory, in which `guards` are guard pages. Its slots
    /// start out free, but for those that touch a guard and those that `is_spare`.
    pub fn open(&self, guards: u64, mut is_spare: Option<impl FnMut() -> bool>) {
        self.guards.store(guards, Relaxed);
        self.resident.store(0, Relaxed);
        self.released.store(0, Relaxed);
        let mut usable = 0;
        for (word, dead) in self.bitmap(Bitmap::Dead).iter().enumerate() {
            let off_guard = |bits: u64, page| bits & !within(word, &self.slots_on(page..page + 1));
            let mut bits = ones(guards).fold(self.held(word), off_guard);
            if let Some(is_spare) = &mut is_spare {
                bits = ones(bits).filter(|_| !is_spare()).fold(0, |kept, bit| kept | 1 << bit);
            }
            dead.store(!bits, Relaxed);
            usable += bits.count_ones() as usize;
        }
        self.usable.set(usable);
        self.free.set(usable);
        self.unused.set(1);
    }

    /// Moves the free ones among `slots` into `batch`, lowest first, as far as there is room. Answers with their
    /// number and the pages that they lie on.
    #[inline(always)]
    pub fn take_free(&'static self, keeper: &mut Keeper, slots: Range<usize>, batch: &mut Batch) -> (usize, u64) {
        let (mut count, mut pages) = (0, 0);
        for word in slots.start / 64..slots.end.min(self.capacity()).div_ceil(64) {
            if self.held(word) == 0 || count == batch.len() {
                continue;
            }
            let wanted = within(word, &slots) & !self.bits(Bitmap::Dead, word) & !self.bits(Bitmap::Parked, word);
            let taken = self.take(keeper, word, wanted, &mut batch[count..]);
            if let Some(last) = taken.checked_ilog2() {
                count += taken.count_ones() as usize;
                pages |= self.pages_of(word * 64 + taken.trailing_zeros() as usize..word * 64 + last as usize + 1);
            }
        }
        (count, pages)
    }

    /// The set of pages that these slots overlap.
    #[inline(always)]
    pub fn pages_of(&self, slots: Range<usize>) -> u64 {
        let shift = page_size().trailing_zeros();
        mask((slots.start * self.stride()) >> shift..((slots.end * self.stride() - 1) >> shift) + 1)
    }

    /// Whether every slot that can be handed out is free.
    pub fn is_empty(&self) -> bool {
        self.free.get() == self.usable.get()
    }
}
