//! Heap memory cut into equal slots, and who has the right to each.
//!
//! At any time a slot belongs to exactly one of these, and only that one can write to it:
//!
//! - the array's [`Keeper`], while the slot's bit is set in the array's bitmap;
//! - a [`FreeSlot`], which cannot be copied;
//! - the program, while the slot's record is live. A [`Disowned`] pointer turns that into a [`LiveSlot`].
#![allow(unsafe_code)]

use core::alloc::Layout;
use core::cell::Cell;
use core::num::NonZeroUsize;
use core::ops::{Deref, Range};
use core::ptr::{self, with_exposed_provenance};
use core::sync::atomic::fence;
use core::{marker::PhantomData, mem::offset_of};

use super::lent::{ADDRESS_BITS, Disowned};
use super::mapping::Mapping;
use super::meta::{self, Zeroable};
use super::pages::Pages;
use super::record::{ALIGNMENT, Place, Record, SlotState};
use super::span::{Span, View};
use crate::sys::atomic::{Acquire, AtomicU32, AtomicU64, AtomicUsize, Relaxed, Release};
use crate::sys::bits::{ones, within};
use crate::sys::{page_size, prefetch};

/// An index, or a stride in units of 16 bytes, fits beside an address in one word.
const SPARE_BITS: u32 = usize::BITS - ADDRESS_BITS;
/// Division by a multiply is exact while offset times stride stays below `1 << SCALE`.
const SCALE: u32 = 42;
const MOST_COVERED: usize = 1 << 22;
const LONGEST_STRIDE: usize = 1 << 19;

/// The right to the slots that some arrays hold. Whoever locks it may take those, and put others back.
pub struct Keeper {
    id: usize,
    one_thread: PhantomData<Cell<()>>,
}

impl Default for Keeper {
    fn default() -> Self {
        static LAST: AtomicUsize = AtomicUsize::new(0);
        Self { id: LAST.fetch_add(1, Relaxed) + 1, one_thread: PhantomData }
    }
}

/// The geometry, then a header of the owner's choosing, then the records. It exists only in metadata.
///
/// The stride never changes, so no race can give an index beyond the capacity.
#[repr(C, align(64))]
pub struct SlotArray<H> {
    start: AtomicUsize,
    /// The bytes that slots cover. Zero while the array has no memory.
    covered: AtomicU32,
    stride: u32,
    reciprocal: usize,
    /// The keeper's ID, or zero while the array has no memory.
    keeper: AtomicUsize,
    held: &'static [AtomicU64],
    header: H,
    len: AtomicUsize,
    capacity: usize,
}

impl<H> Deref for SlotArray<H> {
    type Target = H;

    #[inline(always)]
    fn deref(&self) -> &H {
        &self.header
    }
}

impl<H: Sync> SlotArray<H> {
    /// Where the header, the stride and the length of the memory lie, for a reader in another process.
    pub const OFFSETS: [usize; 3] = [offset_of!(Self, header), offset_of!(Self, stride), offset_of!(Self, len)];

    /// An array with records for up to `capacity` slots of `stride` bytes, and no memory yet.
    pub fn new(capacity: usize, stride: usize, header: H) -> Option<&'static Self> {
        let fits = (1..=LONGEST_STRIDE).contains(&stride) && stride.is_multiple_of(ALIGNMENT);
        (fits && capacity <= 1 << SPARE_BITS && capacity * stride <= MOST_COVERED).then_some(())?;
        let held = meta::zeroed_slice(capacity.div_ceil(64))?;
        let (layout, _) = Layout::new::<Self>().extend(Layout::array::<AtomicU32>(capacity).ok()?).ok()?;
        let room = meta::allocate(layout)?.cast::<Self>();
        (room.expose_provenance().get() >> ADDRESS_BITS == 0).then_some(())?;
        let ([start, keeper, len], covered) = ([0; 3].map(AtomicUsize::new), AtomicU32::new(0));
        let (stride, reciprocal) = (stride as u32, (1usize << SCALE).div_ceil(stride));
        // SAFETY: the memory fits the array and its records, which are zero; it is never freed.
        unsafe {
            room.write(Self { start, covered, stride, reciprocal, keeper, held, header, len, capacity });
            Some(room.as_ref())
        }
    }

    /// Cuts `mapping` into as many slots as fit both it and the array, and gives them all to `keeper`.
    /// Fails if the array has memory, or for addresses of over 48 bits, which the kernel gives only when asked.
    pub fn lay_over(&self, keeper: &mut Keeper, mapping: Mapping) -> Option<()> {
        let range = Some(mapping.range()).filter(|range| range.end >> ADDRESS_BITS == 0)?;
        self.keeper.compare_exchange(0, keeper.id, Acquire, Relaxed).ok()?;
        core::mem::forget(mapping);
        let count = (range.len() / self.stride()).min(self.capacity);
        self.held.iter().enumerate().for_each(|(word, bits)| bits.store(within(word, &(0..count)), Relaxed));
        self.start.store(range.start, Relaxed);
        self.len.store(range.len(), Release);
        self.covered.store((count * self.stride()) as u32, Release);
        Some(())
    }

    /// Takes the memory away, if `keeper` holds every slot.
    pub fn lift(&'static self, keeper: &mut Keeper) -> Option<Mapping> {
        (self.is_kept_by(keeper) && self.holds_all(0..self.count())).then_some(())?;
        let range = self.range();
        self.slots().for_each(|slot| slot.store(Record::UNUSED));
        self.covered.store(0, Relaxed);
        self.len.store(0, Relaxed);
        self.keeper.store(0, Release);
        // SAFETY: `lay_over` forgot this mapping. The keeper held all of it, and has lent none: it is borrowed mutably.
        Some(unsafe { Mapping::from_range(range) })
    }

    /// Gives the array to another keeper, if `from` has it.
    pub fn hand_over(&self, from: &mut Keeper, to: &mut Keeper) {
        if self.is_kept_by(from) {
            self.keeper.store(to.id, Relaxed);
        }
    }

    /// Whether `keeper` has the array. Only its holder can change the answer.
    #[inline(always)]
    pub fn is_kept_by(&self, keeper: &Keeper) -> bool {
        self.keeper.load(Relaxed) == keeper.id
    }

    /// The addresses of its memory; none if it has none.
    pub fn range(&self) -> Range<usize> {
        let (len, start) = (self.len.load(Acquire), self.start.load(Relaxed));
        start..start + len
    }

    /// The bytes in a slot.
    #[inline(always)]
    pub fn stride(&self) -> usize {
        self.stride as usize
    }

    /// The most slots that the array can have.
    pub fn capacity(&self) -> usize {
        self.capacity
    }

    /// The number of slots.
    #[inline(always)]
    pub fn count(&self) -> usize {
        self.index_of(self.covered.load(Acquire) as usize)
    }

    #[inline(always)]
    fn index_of(&self, offset: usize) -> usize {
        offset.wrapping_mul(self.reciprocal) >> SCALE
    }

    /// The slot with this index.
    #[inline(always)]
    pub fn slot(&'static self, index: usize) -> Option<SlotRef<H>> {
        (index < self.count()).then(|| SlotRef::new(self, index))
    }

    /// Every slot, in order.
    pub fn slots(&'static self) -> impl Iterator<Item = SlotRef<H>> {
        (0..self.count()).map(|index| SlotRef::new(self, index))
    }

    /// The index of the slot that holds `address`, and how far into it that is.
    #[inline(always)]
    fn locate(&self, address: usize) -> Option<(usize, usize)> {
        let covered = self.covered.load(Acquire) as usize;
        let offset = address.wrapping_sub(self.start.load(Relaxed));
        (offset < covered).then(|| (self.index_of(offset), offset - self.index_of(offset) * self.stride()))
    }

    /// The slot that holds `address`.
    #[inline(always)]
    pub fn slot_at(&'static self, address: usize) -> Option<SlotRef<H>> {
        Some(SlotRef::new(self, self.locate(address)?.0))
    }

    /// The live block that starts at the pointer, if it is in this array. One that is watched counts only if `even_watched`.
    #[inline(always)]
    pub fn claim<'a>(&'static self, disowned: &'a mut Disowned, even_watched: bool) -> Option<LiveSlot<'a, H>> {
        let (index, offset) = self.locate(disowned.pointer())?;
        // SAFETY: the address is covered, so the array has this slot.
        let word = unsafe { self.word(index) };
        let record = Record(word.load(Acquire));
        let plain = if even_watched && record.is_live() { record.with(SlotState::Live) } else { record };
        let place = Place { offset, size: plain.size_if_live_at(offset)? };
        let (start, len) = (disowned.pointer() - offset, self.stride());
        Some(LiveSlot {
            array: self,
            slot: SlotRef::new(self, index),
            start,
            len,
            word,
            record,
            freed: plain.ended(),
            place,
            disowned,
        })
    }

    /// # Safety
    /// `index` is below the capacity.
    #[inline(always)]
    unsafe fn word(&'static self, index: usize) -> &'static AtomicU32 {
        // SAFETY: the records follow the array, in memory whose provenance `new` exposed.
        unsafe { &*with_exposed_provenance::<AtomicU32>(ptr::from_ref(self).addr() + size_of::<Self>()).add(index) }
    }

    /// One word of the bitmap of slots that the keeper holds.
    #[inline(always)]
    pub fn held(&self, word: usize) -> u64 {
        self.held.get(word).map_or(0, |bits| bits.load(Relaxed))
    }

    /// Whether the keeper holds all of `slots`.
    pub fn holds_all(&self, slots: Range<usize>) -> bool {
        (slots.start / 64..slots.end.div_ceil(64)).all(|word| within(word, &slots) & !self.held(word) == 0)
    }

    /// Moves the slots `wanted` of one word of the bitmap into `places`, lowest first, as far as `keeper`
    /// holds them and there is room. Answers with those that it moved.
    #[inline(always)]
    pub fn take(
        &'static self,
        keeper: &mut Keeper,
        word: usize,
        wanted: u64,
        places: &mut [Option<FreeSlot<H>>],
    ) -> u64 {
        let Some(bits) = self.held.get(word).filter(|_| self.is_kept_by(keeper)) else { return 0 };
        let (held, first, step) = (bits.load(Relaxed), self.handle(word * 64), self.stride() << SPARE_BITS);
        let mut left = held & wanted;
        for (place, bit) in places.iter_mut().zip(ones(left)) {
            let (slot, span) = (first.slot.0.saturating_add(bit), first.span + bit * step);
            prefetch(span >> SPARE_BITS);
            *place = Some(FreeSlot { slot: SlotRef(slot, PhantomData), span, one_thread: PhantomData });
            left &= left - 1;
        }
        bits.store(held & !wanted | left, Relaxed);
        // Whoever reads the bitmap without the keeper must not see these slots written to and still held.
        fence(Release);
        held & wanted ^ left
    }

    #[inline(always)]
    fn handle(&'static self, index: usize) -> FreeSlot<H> {
        FreeSlot::new(SlotRef::new(self, index), self.start.load(Relaxed) + index * self.stride(), self.stride())
    }

    /// Lends `work` a slot that `keeper` holds.
    pub fn with_held<R>(
        &'static self,
        keeper: &Keeper,
        index: usize,
        work: impl FnOnce(&FreeSlot<H>) -> R,
    ) -> Option<R> {
        (self.is_kept_by(keeper) && self.held(index / 64) >> (index % 64) & 1 != 0).then(|| work(&self.handle(index)))
    }

    /// Any slot's bytes, to read beside its owner. The keeper sees that they stay mapped.
    pub fn view<'k>(&'static self, keeper: &'k Keeper, index: usize) -> Option<View<'k>> {
        let start = self.is_kept_by(keeper).then(|| self.slot(index))??.start();
        // SAFETY: `lift` needs the keeper, and only the view is used.
        Some(unsafe { Span::new(start, self.stride()) }.view())
    }

    /// The indices of the slots that overlap these pages.
    pub fn slots_on(&self, pages: Range<usize>) -> Range<usize> {
        let index =
            |page: usize, back| self.index_of(page.saturating_mul(page_size()).saturating_sub(back).min(MOST_COVERED));
        index(pages.start, 0).min(self.count())..(index(pages.end, 1) + 1).min(self.count())
    }

    /// A run of its pages, if `keeper` holds every slot on them.
    pub fn vacant_pages<'k>(&self, keeper: &'k Keeper, pages: Range<usize>) -> Option<Pages<'k>> {
        (self.is_kept_by(keeper) && self.holds_all(self.slots_on(pages.clone()))).then(|| self.pages(pages))?
    }

    /// See [`Pages::populate`], which changes no byte.
    pub fn populate(&self, keeper: &Keeper, pages: Range<usize>, for_writing: bool) {
        self.is_kept_by(keeper).then(|| self.pages(pages)).flatten().inspect(|pages| pages.populate(for_writing));
    }

    /// The caller has the keeper, and shows its own right to what it does with the pages.
    fn pages<'k>(&self, pages: Range<usize>) -> Option<Pages<'k>> {
        let range = self.range();
        // SAFETY: an array that has a keeper has whole pages, until `lift`, which needs that keeper.
        let all = unsafe { Pages::new(range.start, range.len()) };
        all.part(pages.start.checked_mul(page_size())?..pages.end.saturating_mul(page_size()))
    }
}

/// Names a slot. It gives no right to the slot's memory.
pub struct SlotRef<H: 'static>(NonZeroUsize, PhantomData<&'static SlotArray<H>>);

impl<H> Clone for SlotRef<H> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<H> Copy for SlotRef<H> {}

impl<H> PartialEq for SlotRef<H> {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl<H: Sync> SlotRef<H> {
    /// `index` is below the array's capacity.
    #[inline(always)]
    fn new(array: &'static SlotArray<H>, index: usize) -> Self {
        // SAFETY: the array's address is not zero, and `SlotArray::new` saw that the shift loses none of it.
        Self(unsafe { NonZeroUsize::new_unchecked(ptr::from_ref(array).addr() << SPARE_BITS | index) }, PhantomData)
    }

    /// The array that it is in.
    #[inline(always)]
    pub fn array(self) -> &'static SlotArray<H> {
        // SAFETY: `new` packed this address.
        unsafe { &*with_exposed_provenance(self.0.get() >> SPARE_BITS) }
    }

    /// Its place in its array.
    #[inline(always)]
    pub fn index(self) -> usize {
        self.0.get() % (1 << SPARE_BITS)
    }

    /// The address of its first byte.
    pub fn start(self) -> usize {
        self.array().start.load(Relaxed) + self.index() * self.array().stride()
    }

    #[inline(always)]
    fn word(self) -> &'static AtomicU32 {
        // SAFETY: see `new`.
        unsafe { self.array().word(self.index()) }
    }

    /// Its record.
    #[inline(always)]
    pub fn record(self) -> Record {
        Record(self.word().load(Acquire))
    }

    #[inline(always)]
    fn store(self, record: Record) {
        self.word().store(record.0, Release);
    }

    /// Keeps the hot path away from its live block. Fails if there is none.
    pub fn watch(self) -> bool {
        let (record, word) = (self.record(), self.word());
        let watched = record.with(SlotState::Watched).0;
        record.is_live()
            && word.compare_exchange(record.0, watched, Relaxed, Relaxed).err().is_none_or(|now| now == watched)
    }
}

/// The right to a slot that has no block. Dropping it leaks the slot.
pub struct FreeSlot<H: 'static> {
    slot: SlotRef<H>,
    /// The start, and below it the length in units of 16 bytes, so that neither takes a load from the array.
    span: usize,
    one_thread: PhantomData<Cell<()>>,
}

// SAFETY: the size shows that `None` is the one value that a slot's name cannot have, which is zero.
unsafe impl<H> Zeroable for Option<FreeSlot<H>> {}
const _: () = assert!(size_of::<Option<FreeSlot<()>>>() == size_of::<FreeSlot<()>>());

impl<H: Sync> FreeSlot<H> {
    #[inline(always)]
    fn new(slot: SlotRef<H>, start: usize, len: usize) -> Self {
        Self { slot, span: start << SPARE_BITS | (len / ALIGNMENT), one_thread: PhantomData }
    }

    /// Which slot it is.
    #[inline(always)]
    pub fn slot(&self) -> SlotRef<H> {
        self.slot
    }

    /// Its record, which no other thread changes but by a racing free.
    #[inline(always)]
    pub fn record(&self) -> Record {
        Record(self.slot.word().load(Relaxed))
    }

    /// Its memory.
    #[inline(always)]
    pub fn span(&self) -> Span<'_> {
        // SAFETY: this has the right to the slot, whose array therefore keeps its memory.
        unsafe { Span::new(self.span >> SPARE_BITS, usize::from(self.span as u16) * ALIGNMENT) }
    }

    /// Notes that a slot that has been used is now all zero.
    pub fn note_zeroed(&self) {
        if self.record() != Record::UNUSED {
            self.slot.store(self.record().zeroed());
        }
    }

    /// Gives the program a block at `place`, and answers with its address.
    #[inline(always)]
    pub fn hand_out(self, place: Place, watched: bool) -> usize {
        self.slot.store(Record::new(if watched { SlotState::Watched } else { SlotState::Live }, place));
        (self.span >> SPARE_BITS) + place.offset
    }

    /// Gives the slot to `keeper`, unless its array is another's. Answers whether it was not there already,
    /// which takes two frees that raced.
    #[inline(always)]
    pub fn put_back(self, keeper: &mut Keeper) -> Result<bool, Self> {
        let (array, index) = (self.slot.array(), self.slot.index());
        let Some(bits) = array.held.get(index / 64).filter(|_| array.is_kept_by(keeper)) else { return Err(self) };
        let before = bits.load(Relaxed);
        bits.store(before | 1 << (index % 64), Relaxed);
        Ok(before >> (index % 64) & 1 == 0)
    }
}

/// The slot of a block that the program has disowned. Dropping it leaves the block live.
pub struct LiveSlot<'a, H: 'static> {
    array: &'static SlotArray<H>,
    slot: SlotRef<H>,
    start: usize,
    len: usize,
    word: &'static AtomicU32,
    record: Record,
    freed: Record,
    place: Place,
    disowned: &'a mut Disowned,
}

impl<H: Sync> LiveSlot<'_, H> {
    /// Which slot it is, and its record when it was claimed.
    #[inline(always)]
    pub fn slot(&self) -> (SlotRef<H>, Record) {
        (self.slot, self.record)
    }

    /// The array that it is in.
    #[inline(always)]
    pub fn array(&self) -> &'static SlotArray<H> {
        self.array
    }

    /// Where the block lies.
    #[inline(always)]
    pub fn place(&self) -> Place {
        self.place
    }

    /// The slot's memory.
    #[inline(always)]
    pub fn span(&self) -> Span<'_> {
        // SAFETY: the program has disowned the slot's block.
        unsafe { Span::new(self.start, self.len) }
    }

    /// Ends the block, puts the right to its slot in `place`, and answers with its memory. The record changes before the
    /// bytes can, so that a thread that is viewing them can tell. If `atomic`, this fails when a racing free got there first.
    #[inline(always)]
    pub fn retire(self, atomic: bool, place: &mut Option<FreeSlot<H>>) -> Option<Span<'_>> {
        if atomic {
            self.word.compare_exchange(self.record.0, self.freed.0, Acquire, Relaxed).ok()?;
        } else {
            self.word.store(self.freed.0, Relaxed);
        }
        fence(Release);
        self.disowned.spend();
        *place = Some(FreeSlot::new(self.slot, self.start, self.len));
        // SAFETY: the right to the slot stays in `place` while that is borrowed.
        Some(unsafe { Span::new(self.start, self.len) })
    }
}
