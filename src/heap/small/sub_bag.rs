//! A sub-bag: slots of one class in a row, with their records and bitmaps. With pages of 4 KiB it has up to 1,024.
//!
//! Any thread may read a record. All else is guarded by the lock of the arena whose shelf the sub-bag is on, or by the
//! pool's if it is on none. The header is atomic only so as to be shared.

use core::ops::Range;

use super::class::{BIN_SCALE, BINS, Class, Plan};
use super::shelf::Shelf;
use crate::heap::list::{Links, Listed};
use crate::report::Block;
use crate::sys::atomic::{AtomicBool, AtomicU16, AtomicU32, AtomicU64, Relaxed};
use crate::sys::bits::{mask, ones, within};
use crate::sys::{self, Link, Record, RecordSpace, SlotArray, page_size};

/// A sub-bag.
pub type SubBag = SlotArray<Header>;
/// The name of a slot.
pub type Slot = sys::SlotRef<Header>;
/// The right to a slot that has no block.
pub type FreeSlot = sys::FreeSlot<Header>;
/// The same, while the slot is being worked on.
pub type OpenSlot = sys::OpenSlot<Header>;
/// The same, once its next block has a place.
pub type PlacedSlot = sys::PlacedSlot<Header>;
/// The right to a slot whose block the program has given up.
pub type LiveSlot<'a> = sys::LiveSlot<'a, Header>;
/// The right to some free slots from one word of a bitmap.
pub type Run = sys::Run<Header>;
/// The same, while they are being handed out.
pub type OpenRun = sys::OpenRun<Header>;
/// Places for slots that change hands together.
pub type Batch = [Option<FreeSlot>];

/// The most pages in a sub-bag, so that a set of them is one word.
pub const PAGES: usize = 64;
/// The bin of sub-bags that a context owns. It wraps round to the last bin, which is always closed and so forces the slow path.
const PRIVATE: usize = 2 * BINS - 1;

/// The bytes in a set of pages.
pub fn bytes_in(pages: u64) -> usize {
    pages.count_ones() as usize * page_size()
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

    /// Adds to the number.
    #[inline(always)]
    pub fn add(&self, more: usize) {
        self.set(self.get() + more);
    }

    /// Changes the number.
    #[inline(always)]
    pub fn set(&self, value: usize) {
        debug_assert!(value <= u16::MAX.into());
        self.0.store(value as u16, Relaxed);
    }
}

/// A [`Count`] with an alarm. It is kept as its distance from that, so that adding to it tests it too.
#[derive(Default)]
pub struct AlarmedCount {
    /// It wraps.
    past_alarm: AtomicU32,
    alarm: AtomicU32,
}

impl AlarmedCount {
    /// The number.
    #[inline(always)]
    pub fn get(&self) -> usize {
        self.past_alarm.load(Relaxed).wrapping_add(self.alarm() as u32) as usize
    }

    /// Changes the number.
    #[inline(always)]
    pub fn set(&self, value: usize) {
        self.past_alarm.store((value as u32).wrapping_sub(self.alarm() as u32), Relaxed);
    }

    /// Adds to the number, and answers whether it has reached the alarm.
    #[inline(always)]
    pub fn add(&self, more: usize) -> bool {
        let past_alarm = self.past_alarm.load(Relaxed).wrapping_add(more as u32);
        self.past_alarm.store(past_alarm, Relaxed);
        past_alarm.cast_signed() >= 0
    }

    /// The number at which the alarm goes.
    #[inline(always)]
    pub fn alarm(&self) -> usize {
        self.alarm.load(Relaxed) as usize
    }

    /// Changes that.
    #[inline(always)]
    pub fn set_alarm(&self, alarm: usize) {
        let value = self.get();
        self.alarm.store(alarm as u32, Relaxed);
        self.set(value);
    }
}

/// A sub-bag's bitmaps, besides that of the slots that are at home. Those are free unless dead or parked.
#[derive(Clone, Copy)]
pub enum Bitmap {
    /// The slot is never handed out: it is spare, or touches a guard page.
    Dead,
    /// The slot is parked. This and the rest exist only in a heap that parks.
    Parked,
    /// The slot was parked when the present sweep began. Its room is made beforehand, since a sweep may find no memory left.
    Judged,
    /// The slot is judged, and no pointer to it has been found.
    Condemned,
}

/// What a sub-bag knows besides its geometry. The fields that `free` and a flush read come first.
#[derive(Default)]
#[repr(C)]
pub struct Header {
    /// See [`SubBag::bin`].
    bin: AtomicU32,
    /// The slots that are at home and may be handed out. At the alarm it must change lists, which spares each slot that
    /// comes home all other tests.
    pub free: AlarmedCount,
    /// The slots that are parked.
    pub parked: Count,
    /// The free and parked slots that are not idle: they have never been used, or their pages have had a chance to go.
    pub cold: Count,
    /// The slots that are not dead.
    pub usable: Count,
    /// The slots that were at home when the idle list last came to it; or [`SubBag::DIRTY`], if it has lent some since.
    pub last_seen_home: Count,
    /// The class of its slots.
    pub class: Class,
    /// Whether it is in its shelf's list of those that refills take from.
    pub is_ready: AtomicBool,
    /// Whether it is in its arena's idle list.
    pub is_queued: AtomicBool,
    /// Its shelf.
    pub shelf: Link<Shelf>,
    /// The pages that may be in memory.
    pub resident: AtomicU64,
    /// The pages that are guards.
    pub guards: AtomicU64,
    /// The pages that have been released, and not used since.
    pub released: AtomicU64,
    /// The pages of long slots that the heap has not read since they were fresh. It changes without the lock.
    pub unread: AtomicU64,
    /// The slot that is taken first, until none is left. Those above it follow, and then those below.
    pub origin: Count,
    /// The mappings that its guards cost.
    pub mappings: Count,
    /// Whether it has never been on a shelf.
    pub is_unused: AtomicBool,
    links: [Links<SubBag>; 2],
    /// Its key in side tables.
    pub number: usize,
    /// The sub-bag that was made before this one.
    pub older: Option<&'static SubBag>,
}

impl Listed for SubBag {
    fn links(&self) -> &[Links<Self>; 2] {
        &self.links
    }
}

/// Makes a sub-bag with records for `capacity` slots, and no memory yet.
pub fn new(
    records: &mut RecordSpace,
    (class, plan): (Class, &Plan),
    capacity: usize,
    number: usize,
    older: Option<&'static SubBag>,
) -> Option<&'static SubBag> {
    let bitmaps = 1 + if plan.parks { Bitmap::Condemned } else { Bitmap::Dead } as u8;
    let header = Header { class, number, older, ..Header::default() };
    SlotArray::new(records, capacity, class.slot_size(), bitmaps, header)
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
    /// More slots than any sub-bag has.
    pub const DIRTY: usize = u16::MAX as usize;

    /// The slot with this index.
    #[inline(always)]
    pub fn slot(&'static self, index: usize) -> Option<Slot> {
        Slot::nth(self, index)
    }

    /// The slot that holds `address`.
    #[inline(always)]
    pub fn slot_at(&'static self, address: usize) -> Option<Slot> {
        Slot::at(self, address)
    }

    /// Every slot, in order.
    pub fn slots(&'static self) -> impl Iterator<Item = Slot> {
        (0..).map_while(|index| self.slot(index))
    }

    /// The index of the bin that takes its freed slots.
    #[inline(always)]
    pub fn bin(&self) -> usize {
        self.bin.load(Relaxed) as usize / BIN_SCALE % BINS
    }

    /// Where its freed slots go.
    #[inline(always)]
    pub fn route(&self) -> FreeRoute {
        if self.bin.load(Relaxed) as usize == PRIVATE * BIN_SCALE {
            FreeRoute::SubBag
        } else {
            FreeRoute::Cache(self.class)
        }
    }

    /// Gives it to `shelf`, which has yet to list it.
    pub fn shelve(&self, shelf: &'static Shelf) {
        let bin = if shelf.is_private { PRIVATE } else { self.class.bin() };
        self.bin.store((bin * BIN_SCALE) as u32, Relaxed);
        self.is_unused.store(false, Relaxed);
        self.shelf.set(Some(shelf));
    }

    /// One bitmap; empty if the sub-bag was made without it.
    #[inline(always)]
    pub fn bitmap(&self, bitmap: Bitmap) -> &[AtomicU64] {
        self.extra_bitmap(bitmap as usize)
    }

    /// One word of a bitmap.
    #[inline(always)]
    pub fn bits(&self, bitmap: Bitmap, word: usize) -> u64 {
        self.bitmap(bitmap).get(word).map_or(0, |bits| bits.load(Relaxed))
    }

    /// The set of slots that may be handed out: each word's number, and its bits.
    #[inline(always)]
    pub fn free_words(&self) -> impl Iterator<Item = (usize, u64)> {
        let (dead, parked) = (self.bitmap(Bitmap::Dead), self.bitmap(Bitmap::Parked));
        self.home_words().zip(dead).enumerate().map(|(word, (at_home, dead))| {
            (word, at_home & !dead.load(Relaxed) & !parked.get(word).map_or(0, |bits| bits.load(Relaxed)))
        })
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
            let mut bits = ones(guards).fold(self.at_home(word), off_guard);
            if let Some(is_spare) = &mut is_spare {
                bits = ones(bits).filter(|_| !is_spare()).fold(0, |kept, bit| kept | 1 << bit);
            }
            dead.store(!bits, Relaxed);
            usable += bits.count_ones() as usize;
        }
        self.usable.set(usable);
        self.free.set(usable);
        self.cold.set(usable);
        self.is_unused.store(true, Relaxed);
    }

    /// The set of pages that these slots overlap.
    #[inline(always)]
    pub fn pages_of(&self, slots: Range<usize>) -> u64 {
        let shift = page_size().trailing_zeros();
        mask((slots.start * self.stride()) >> shift..((slots.end * self.stride() - 1) >> shift) + 1)
    }

    /// The slots that are free or parked.
    #[inline(always)]
    pub fn home(&self) -> usize {
        self.free.get() + self.parked.get()
    }

    /// The slots that came home since pages were last released, and have not left again.
    #[inline(always)]
    pub fn idle(&self) -> usize {
        self.home() - self.cold.get()
    }

    /// Whether the next refill from its shelf takes from it.
    pub fn is_first_ready(&self) -> bool {
        self.shelf.get().and_then(Shelf::first_ready).is_some_and(|first| core::ptr::eq(first, self))
    }

    /// Whether every slot that can be handed out is free.
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.free.get() == self.usable.get()
    }
}
