//! Heap memory cut into equal slots, with a record for each and a bitmap of those that are at home.
//!
//! `slots.rs` says who has the right to a slot, and has the handles that carry that right.
#![allow(unsafe_code)]

use core::alloc::Layout;
use core::cell::Cell;
use core::marker::PhantomData;
use core::mem::offset_of;
use core::ops::{Deref, Range};
use core::ptr::{self, with_exposed_provenance};

use super::lent::ADDRESS_BITS;
use super::mapping::Mapping;
use super::meta;
use super::pages::Pages;
use super::record::{ALIGNMENT, LONGEST_SLOT, Record};
use crate::sys::atomic::{Acquire, AtomicU32, AtomicU64, AtomicUsize, Relaxed, Release};
use crate::sys::bits::within;
use crate::sys::{LINE, page_size};

/// A slot's index fits in this many bits, beside its array's address in one word.
pub(super) const INDEX_BITS: u32 = usize::BITS - ADDRESS_BITS;
/// Division by a multiply is exact while offset times stride stays below `1 << SCALE`.
const SCALE: u32 = 42;
const MOST_COVERED: usize = 1 << 22;

/// The right to the slots that are at home in some arrays. It lies behind the lock of an arena, or of the pool.
pub struct ArenaToken {
    id: usize,
    one_thread: PhantomData<Cell<()>>,
}

impl Default for ArenaToken {
    fn default() -> Self {
        static LAST: AtomicUsize = AtomicUsize::new(0);
        Self { id: LAST.fetch_add(1, Relaxed) + 1, one_thread: PhantomData }
    }
}

/// Metadata that holds records and nothing else, so that its pages can be released.
#[derive(Default)]
pub struct RecordSpace {
    unused: &'static mut [AtomicU32],
    taken: usize,
    /// The arrays that have taken records.
    arrays: usize,
}

impl RecordSpace {
    /// It grows by a quarter at a time, and by a number of records within these bounds.
    const GROWTH: Range<usize> = 8 << 10..256 << 10;

    /// Zeroed records, which share no cache line with others.
    fn take(&mut self, count: usize) -> Option<&'static [AtomicU32]> {
        let count = count.next_multiple_of(LINE / size_of::<AtomicU32>());
        if self.unused.len() < count {
            let wanted = (self.taken / 4).clamp(Self::GROWTH.start, Self::GROWTH.end).max(count);
            self.unused = meta::zeroed_slice(wanted).or_else(|| meta::zeroed_slice(count))?;
        }
        self.taken += count;
        Some(self.unused.split_off_mut(..count)?)
    }
}

/// The geometry and a header of the owner's choosing. Bitmaps follow it in memory, so it exists only in metadata.
///
/// The stride never changes, so no race can give an index beyond the capacity. All that `free` reads is in the first line.
#[repr(C, align(64))]
pub struct SlotArray<H> {
    start: AtomicUsize,
    /// The bytes that slots cover. Zero while the array has no memory.
    covered: AtomicU32,
    stride: u32,
    reciprocal: usize,
    /// The address of the first record.
    records: usize,
    /// The ID of its token, or zero while the array has no memory.
    token: AtomicUsize,
    header: H,
    len: AtomicUsize,
    capacity: u32,
    extra_bitmaps: u32,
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

    /// An array for up to `capacity` slots of `stride` bytes, with no memory yet. The owner may use `extra_bitmaps` as it likes.
    pub fn new(
        space: &mut RecordSpace,
        capacity: usize,
        stride: usize,
        extra_bitmaps: u8,
        header: H,
    ) -> Option<&'static Self> {
        let is_stride = (1..=LONGEST_SLOT).contains(&stride) && stride.is_multiple_of(ALIGNMENT);
        if !is_stride || capacity > 1 << INDEX_BITS || capacity * stride > MOST_COVERED {
            return None;
        }
        let words = capacity.div_ceil(64) * (1 + usize::from(extra_bitmaps));
        let (layout, _) = Layout::new::<Self>().extend(Layout::array::<AtomicU64>(words).ok()?).ok()?;
        // Arrays of one size in a row would have their first lines in only some of a cache's sets.
        space.arrays += 1;
        let padding = if space.arrays.is_multiple_of(4) { LINE } else { 0 };
        let layout = Layout::from_size_align(layout.size() + padding, layout.align()).ok()?;
        let room = meta::allocate(layout)?.cast::<Self>();
        if room.expose_provenance().get() >> ADDRESS_BITS != 0 {
            return None;
        }
        let array = Self {
            start: AtomicUsize::new(0),
            covered: AtomicU32::new(0),
            stride: stride as u32,
            reciprocal: (1usize << SCALE).div_ceil(stride),
            records: space.take(capacity)?.as_ptr().expose_provenance(),
            token: AtomicUsize::new(0),
            header,
            len: AtomicUsize::new(0),
            capacity: capacity as u32,
            extra_bitmaps: extra_bitmaps.into(),
        };
        // SAFETY: the memory fits the array and its bitmaps, which are zero; it is never freed.
        unsafe {
            room.write(array);
            Some(room.as_ref())
        }
    }

    /// Cuts `mapping` into as many slots as fit both it and the array. All start at home, under `token`.
    /// Fails if the array has memory, or for addresses of over 48 bits, which the kernel gives only when asked.
    pub fn lay_over(&self, token: &mut ArenaToken, mapping: Mapping) -> Option<()> {
        let range = Some(mapping.range()).filter(|range| range.end >> ADDRESS_BITS == 0)?;
        self.token.compare_exchange(0, token.id, Acquire, Relaxed).ok()?;
        core::mem::forget(mapping);
        let count = (range.len() / self.stride()).min(self.capacity());
        for (word, bits) in self.home_bitmap().iter().enumerate() {
            bits.store(within(word, &(0..count)), Relaxed);
        }
        self.start.store(range.start, Relaxed);
        self.len.store(range.len(), Release);
        self.covered.store((count * self.stride()) as u32, Release);
        Some(())
    }

    /// Takes the memory away, if every slot is at home under `token`.
    pub fn lift(&self, token: &mut ArenaToken) -> Option<Mapping> {
        if !self.belongs_to(token) || !self.are_home(0..self.count()) {
            return None;
        }
        let range = self.range();
        for record in &self.records()[..self.count()] {
            record.store(Record::UNUSED.0, Relaxed);
        }
        self.covered.store(0, Relaxed);
        self.len.store(0, Relaxed);
        self.token.store(0, Release);
        // SAFETY: `lay_over` forgot this mapping. The token had all of it, and has lent none: it is borrowed mutably.
        Some(unsafe { Mapping::from_range(range) })
    }

    /// Gives back the pages that hold only records of arrays without memory. `arrays` come newest first. If one gets
    /// memory meanwhile, a block in it may lose its record, and then cannot be freed.
    pub fn release_records<'a>(arrays: impl Iterator<Item = &'a Self>)
    where
        H: 'a,
    {
        let release = |range: Range<usize>| {
            // SAFETY: these are records. They are atomic, and zero gives no right to a slot.
            unsafe { meta::release_pages(range) }
        };
        let mut adjacent = 0..0;
        for array in arrays.filter(|array| array.range().is_empty()) {
            let end = array.records + size_of_val(array.records()).next_multiple_of(LINE);
            if end != adjacent.start {
                release(core::mem::replace(&mut adjacent, end..end));
            }
            adjacent.start = array.records;
        }
        release(adjacent);
    }

    /// Gives the array to another token, if `from` has it.
    pub fn hand_over(&self, from: &mut ArenaToken, to: &mut ArenaToken) {
        if self.belongs_to(from) {
            self.token.store(to.id, Relaxed);
        }
    }

    /// Whether `token` has the array. Only its holder can change the answer.
    #[inline(always)]
    pub fn belongs_to(&self, token: &ArenaToken) -> bool {
        self.token.load(Relaxed) == token.id
    }

    /// The address of the first slot, while it has memory.
    #[inline(always)]
    pub(super) fn start(&self) -> usize {
        self.start.load(Relaxed)
    }

    /// [`Self::start`] by a plain load, which can be part of another instruction.
    ///
    /// # Safety
    /// The array cannot lose its memory meanwhile.
    #[inline(always)]
    pub(super) unsafe fn settled_start(&self) -> usize {
        // SAFETY: only `lay_over` writes it, for an array that has no memory.
        unsafe { self.start.as_ptr().read() }
    }

    /// The addresses of its memory; none if it has none.
    pub fn range(&self) -> Range<usize> {
        let (len, start) = (self.len.load(Acquire), self.start());
        start..start + len
    }

    /// The bytes in a slot.
    #[inline(always)]
    pub fn stride(&self) -> usize {
        self.stride as usize
    }

    /// The most slots that the array can have.
    #[inline(always)]
    pub fn capacity(&self) -> usize {
        self.capacity as usize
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

    /// The index of the slot that holds `address`, and how far into it that is.
    #[inline(always)]
    pub(super) fn locate(&self, address: usize) -> Option<(usize, usize)> {
        let covered = self.covered.load(Acquire) as usize;
        let offset = address.wrapping_sub(self.start());
        (offset < covered).then(|| (self.index_of(offset), offset - self.index_of(offset) * self.stride()))
    }

    /// The record of the slot that holds `address`, and how far into the slot that is.
    #[inline(always)]
    pub fn record_at(&self, address: usize) -> Option<(Record, usize)> {
        let (index, offset) = self.locate(address)?;
        // SAFETY: the address is covered, so the array has this slot.
        Some((Record(unsafe { self.records().get_unchecked(index) }.load(Acquire)), offset))
    }

    #[inline(always)]
    pub(super) fn records(&self) -> &[AtomicU32] {
        // SAFETY: `new` took so many records, and exposed their provenance.
        unsafe { core::slice::from_raw_parts(with_exposed_provenance(self.records), self.capacity()) }
    }

    /// # Safety
    /// The array has this bitmap. Number 0 is that of the slots that are at home.
    #[inline(always)]
    unsafe fn bitmap_number(&self, number: usize) -> &[AtomicU64] {
        let words = self.capacity().div_ceil(64);
        let first = with_exposed_provenance::<AtomicU64>(ptr::from_ref(self).addr() + size_of::<Self>());
        // SAFETY: the bitmaps follow the array, in memory whose provenance `new` exposed.
        unsafe { core::slice::from_raw_parts(first.add(number * words), words) }
    }

    #[inline(always)]
    pub(super) fn home_bitmap(&self) -> &[AtomicU64] {
        // SAFETY: every array has this one.
        unsafe { self.bitmap_number(0) }
    }

    /// One of the owner's bitmaps; empty if there is none of that number.
    #[inline(always)]
    pub fn extra_bitmap(&self, number: usize) -> &[AtomicU64] {
        // SAFETY: the array has it.
        if number < self.extra_bitmaps as usize { unsafe { self.bitmap_number(number + 1) } } else { &[] }
    }

    /// One word of the bitmap of slots that are at home.
    #[inline(always)]
    pub fn at_home(&self, word: usize) -> u64 {
        self.home_bitmap().get(word).map_or(0, |bits| bits.load(Relaxed))
    }

    /// Every word of that bitmap.
    #[inline(always)]
    pub fn home_words(&self) -> impl Iterator<Item = u64> {
        self.home_bitmap().iter().map(|bits| bits.load(Relaxed))
    }

    /// Whether all of `slots` are at home.
    pub fn are_home(&self, slots: Range<usize>) -> bool {
        (slots.start / 64..slots.end.div_ceil(64)).all(|word| within(word, &slots) & !self.at_home(word) == 0)
    }

    /// The indices of the slots that overlap these pages.
    pub fn slots_on(&self, pages: Range<usize>) -> Range<usize> {
        let index =
            |page: usize, back| self.index_of(page.saturating_mul(page_size()).saturating_sub(back).min(MOST_COVERED));
        index(pages.start, 0).min(self.count())..(index(pages.end, 1) + 1).min(self.count())
    }

    /// A run of its pages, if every slot on them is at home under `token`.
    pub fn vacant_pages<'t>(&self, token: &'t ArenaToken, pages: Range<usize>) -> Option<Pages<'t>> {
        (self.belongs_to(token) && self.are_home(self.slots_on(pages.clone()))).then(|| self.pages(pages))?
    }

    /// See [`Pages::populate`], which changes no byte.
    pub fn populate(&self, token: &ArenaToken, pages: Range<usize>, for_writing: bool) {
        if self.belongs_to(token)
            && let Some(pages) = self.pages(pages)
        {
            pages.populate(for_writing);
        }
    }

    /// The caller has the token, and shows its own right to what it does with the pages.
    fn pages<'t>(&self, pages: Range<usize>) -> Option<Pages<'t>> {
        let range = self.range();
        // SAFETY: an array that has a token has whole pages, until `lift`, which needs that token.
        let all = unsafe { Pages::new(range.start, range.len()) };
        all.part(pages.start.checked_mul(page_size())?..pages.end.saturating_mul(page_size()))
    }
}
