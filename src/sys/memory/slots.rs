//! Who has the right to a slot.
//!
//! At any time a slot belongs to exactly one of these, and only that one can write to it:
//!
//! - its array's [`ArenaToken`], while the slot is *at home*, which is while its bit is set in the array's bitmap;
//! - a [`Run`] or a [`FreeSlot`], or one of their open forms, none of which can be copied;
//! - the program, while the slot's record is live. A [`Disowned`] pointer turns that into a [`LiveSlot`].
#![allow(unsafe_code)]

use core::cell::Cell;
use core::marker::PhantomData;
use core::num::NonZeroUsize;
use core::ptr::{self, with_exposed_provenance};
use core::sync::atomic::fence;

use super::lent::Disowned;
use super::meta::Zeroable;
use super::record::{ALIGNMENT, LONGEST_SLOT, Place, Record, SlotState};
use super::slot_array::{ArenaToken, INDEX_BITS, SlotArray};
use super::span::{Readable, Span, View};
use crate::sys::atomic::{Acquire, AtomicU32, Relaxed, Release};
use crate::sys::bits::ones;
use crate::sys::{cold_path, opaque, opaque_ref, prefetch, reload};

/// Names a slot in one word: its array's address, and below that its index. It gives no right to the slot's memory.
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

/// The word that names a slot, if `index` is below the array's capacity.
#[inline(always)]
fn name<H>(array: &'static SlotArray<H>, index: usize) -> usize {
    ptr::from_ref(array).addr() << INDEX_BITS | index
}

impl<H: Sync> SlotRef<H> {
    /// # Safety
    /// `word` is the [`name`] of a slot.
    #[inline(always)]
    unsafe fn new(word: usize) -> Self {
        // SAFETY: an array's address is not zero, and `SlotArray::new` saw that the shift loses none of it.
        Self(unsafe { NonZeroUsize::new_unchecked(word) }, PhantomData)
    }

    /// The slot of `array` with this index.
    #[inline(always)]
    pub fn nth(array: &'static SlotArray<H>, index: usize) -> Option<Self> {
        // SAFETY: the array has that slot.
        (index < array.count()).then(|| unsafe { Self::new(name(array, index)) })
    }

    /// The slot of `array` that holds `address`.
    #[inline(always)]
    pub fn at(array: &'static SlotArray<H>, address: usize) -> Option<Self> {
        // SAFETY: the address is covered, so the array has that slot.
        array.locate(address).map(|(index, _)| unsafe { Self::new(name(array, index)) })
    }

    /// The array that it is in.
    #[inline(always)]
    pub fn array(self) -> &'static SlotArray<H> {
        // SAFETY: `name` packed this address.
        unsafe { &*with_exposed_provenance(self.0.get() >> INDEX_BITS) }
    }

    /// Its place in its array.
    #[inline(always)]
    pub fn index(self) -> usize {
        self.0.get() % (1 << INDEX_BITS)
    }

    /// The address of its first byte.
    #[inline(always)]
    pub fn start(self) -> usize {
        self.array().start() + self.index() * self.array().stride()
    }

    #[inline(always)]
    fn word(self) -> &'static AtomicU32 {
        // SAFETY: the index is below the capacity.
        unsafe { self.array().records().get_unchecked(self.index()) }
    }

    /// Its record.
    #[inline(always)]
    pub fn record(self) -> Record {
        Record(self.word().load(Acquire))
    }

    /// Whether both are in one word of a bitmap.
    #[inline(always)]
    pub fn shares_word(self, other: Self) -> bool {
        self.0.get() ^ other.0.get() < 64
    }

    /// Keeps the hot path away from its live block. Fails if there is none.
    pub fn watch(self) -> bool {
        let (record, word) = (self.record(), self.word());
        let watched = record.with(SlotState::Watched).0;
        record.is_live()
            && word.compare_exchange(record.0, watched, Relaxed, Relaxed).err().is_none_or(|now| now == watched)
    }

    /// Lends `work` the slot, if it is at home under `token`.
    #[inline(always)]
    pub fn if_home<R>(self, token: &ArenaToken, work: impl FnOnce(&FreeSlot<H>) -> R) -> Option<R> {
        let is_home =
            self.array().belongs_to(token) && self.array().at_home(self.index() / 64) >> (self.index() % 64) & 1 != 0;
        is_home.then(|| work(&FreeSlot(self, PhantomData)))
    }

    /// Its bytes, to read beside their owner. The array's `token` sees that they stay mapped.
    pub fn view(self, token: &ArenaToken) -> Option<View<'_>> {
        let is_mapped = self.array().belongs_to(token) && self.index() < self.array().count();
        // SAFETY: `lift` needs the token, and only the view is used.
        is_mapped.then(|| unsafe { Span::new(self.start(), self.array().stride()) }.view())
    }
}

/// The right to some free slots from one word of a bitmap.
pub struct Run<H: 'static> {
    bits: u64,
    /// The name of the slot that bit 0 stands for.
    first: usize,
    slots: PhantomData<FreeSlot<H>>,
}

impl<H> Default for Run<H> {
    fn default() -> Self {
        Self { bits: 0, first: 0, slots: PhantomData }
    }
}

// SAFETY: that is the empty run.
unsafe impl<H> Zeroable for Run<H> {}

impl<H> From<FreeSlot<H>> for Run<H> {
    fn from(slot: FreeSlot<H>) -> Self {
        Self { bits: 1, first: slot.0.0.get(), slots: PhantomData }
    }
}

impl<H: Sync> Run<H> {
    /// Takes the slots `wanted` of one word of the array's bitmap, as far as they are at home under `token`.
    #[inline(always)]
    pub fn take(array: &'static SlotArray<H>, token: &mut ArenaToken, word: usize, wanted: u64) -> Self {
        let Some(bits) = array.home_bitmap().get(word).filter(|_| array.belongs_to(token)) else {
            return Self::default();
        };
        let at_home = bits.load(Relaxed);
        bits.store(at_home & !wanted, Relaxed);
        // Whoever reads the bitmap without the token must not see these slots written to and still at home.
        fence(Release);
        Self { bits: at_home & wanted, first: name(array, word * 64), slots: PhantomData }
    }

    /// The slot that bit 0 stands for, and the bits; unless it is empty.
    pub fn bits(&self) -> Option<(SlotRef<H>, u64)> {
        // SAFETY: a run that has slots has the name of the first or of one below it.
        (self.bits != 0).then(|| (unsafe { SlotRef::new(self.first) }, self.bits))
    }

    /// The number of slots.
    #[inline(always)]
    pub fn len(&self) -> usize {
        self.bits.count_ones() as usize
    }

    /// The stretches of adjacent slots in it.
    #[inline(always)]
    pub fn stretches(&self) -> usize {
        (self.bits & !(self.bits << 1)).count_ones() as usize
    }

    /// Whether it has none.
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.bits == 0
    }

    /// Takes out the slot with the lowest address.
    #[inline(always)]
    pub fn pop(&mut self) -> Option<FreeSlot<H>> {
        let lowest = ones(self.bits).next()?;
        self.bits &= self.bits - 1;
        // SAFETY: each bit stands for a slot.
        Some(FreeSlot(unsafe { SlotRef::new(self.first + lowest) }, PhantomData))
    }

    /// Lends `work` each slot.
    #[inline(always)]
    pub fn for_each(&self, mut work: impl FnMut(&FreeSlot<H>)) {
        let mut copy = Self { ..*self };
        while let Some(slot) = copy.pop() {
            work(&slot);
        }
    }

    /// Lends `work` each of the slots `wanted` of one word of the array's bitmap that is at home under `token`.
    #[inline(always)]
    pub fn for_each_at_home(
        array: &'static SlotArray<H>,
        token: &ArenaToken,
        word: usize,
        wanted: u64,
        work: impl FnMut(&FreeSlot<H>),
    ) {
        if array.belongs_to(token) {
            Self { bits: array.at_home(word) & wanted, first: name(array, word.wrapping_mul(64)), slots: PhantomData }
                .for_each(work);
        }
    }
}

/// A [`Run`] that is being handed out.
pub struct OpenRun<H: 'static> {
    run: Run<H>,
    /// The addresses of the memory and of the record of the slot that bit 0 stands for.
    start: usize,
    records: usize,
    stride: usize,
}

impl<H> Default for OpenRun<H> {
    fn default() -> Self {
        Self { run: Run::default(), start: 0, records: 0, stride: 0 }
    }
}

impl<H: Sync> OpenRun<H> {
    /// Goes on with `run`, whose memory and records are looked up once for all of its slots. Any that were left leak.
    #[inline(always)]
    pub fn open(&mut self, run: Run<H>) {
        let first = run.bits().map(|(first, _)| first);
        self.run = run;
        reload();
        if let Some(first) = first {
            self.records = ptr::from_ref(first.word()).addr();
            (self.start, self.stride) = (first.start(), first.array().stride());
        }
    }

    /// The slots that are left.
    #[inline(always)]
    pub fn left(&self) -> &Run<H> {
        &self.run
    }

    /// The slot with the lowest address, which stays unless it is taken.
    #[inline(always)]
    pub fn peek(&mut self) -> Option<Peeked<H, &mut u64>> {
        let bit = ones(self.run.bits).next()?;
        // SAFETY: the bit stands for a slot of the same array, whose records lie in a row.
        let (slot, word) = unsafe {
            (SlotRef::new(self.run.first + bit), &*with_exposed_provenance::<AtomicU32>(self.records).add(bit))
        };
        let slot = OpenSlot {
            slot: FreeSlot(slot, PhantomData),
            start: self.start + bit * self.stride,
            len: self.stride,
            word,
        };
        Some(Peeked { slot, from: &mut self.run.bits })
    }

    /// Takes out the slot with the lowest address.
    #[inline(always)]
    pub fn pop(&mut self) -> Option<OpenSlot<H>> {
        let slot = self.peek()?.slot;
        self.run.bits &= self.run.bits - 1;
        Some(slot)
    }
}

/// A slot that is being looked at where it lies. Dropping this leaves it there.
pub struct Peeked<H: 'static, F> {
    slot: OpenSlot<H>,
    from: F,
}

impl<H, F> Peeked<H, F> {
    /// The slot.
    #[inline(always)]
    pub fn slot(&self) -> &OpenSlot<H> {
        &self.slot
    }
}

impl<H> Peeked<H, &mut u64> {
    /// Takes it out of its run.
    #[inline(always)]
    pub fn take(self) -> OpenSlot<H> {
        reload();
        *self.from &= *self.from - 1;
        self.slot
    }
}

impl<H> Peeked<H, &mut Option<FreeSlot<H>>> {
    /// Takes it out of its place.
    #[inline(always)]
    pub fn take(self) -> OpenSlot<H> {
        *self.from = None;
        self.slot
    }
}

/// The right to a slot that has no block, in one word. Dropping it leaks the slot.
pub struct FreeSlot<H: 'static>(SlotRef<H>, PhantomData<Cell<()>>);

// SAFETY: the size shows that `None` is the one value that a slot's name cannot have, which is zero.
unsafe impl<H> Zeroable for Option<FreeSlot<H>> {}
const _: () = assert!(size_of::<Option<FreeSlot<()>>>() == size_of::<usize>());

impl<H: Sync> FreeSlot<H> {
    /// Which slot it is.
    #[inline(always)]
    pub fn slot(&self) -> SlotRef<H> {
        self.0
    }

    /// Its record, which no other thread changes but by a racing free.
    #[inline(always)]
    pub fn record(&self) -> Record {
        Record(self.0.word().load(Relaxed))
    }

    /// Its memory.
    #[inline(always)]
    pub fn span(&self) -> Span<'_> {
        // SAFETY: this has the right to the slot, whose array therefore keeps its memory.
        unsafe { Span::new(self.start(), self.0.array().stride()) }
    }

    #[inline(always)]
    fn start(&self) -> usize {
        // SAFETY: the array keeps its memory while this has the right to a slot.
        (unsafe { self.0.array().settled_start() }) + self.0.index() * self.0.array().stride()
    }

    /// Asks the CPU for its record, and for its first bytes up to `most`.
    #[inline(always)]
    pub fn prefetch(&self, most: usize) {
        prefetch(core::ptr::from_ref(self.0.word()).addr());
        let (start, len) = (self.start(), self.span().len().min(most));
        prefetch(start);
        let mut end = len;
        loop {
            prefetch(start + end - 1);
            if end <= 64 {
                return;
            }
            end -= 64;
        }
    }

    /// Notes that a slot that has been used is now all zero.
    pub fn note_zeroed(&self) {
        if self.record() != Record::UNUSED {
            self.0.word().store(self.record().zeroed().0, Release);
        }
    }

    /// Looks up its memory and its record, once for all that is done to it.
    #[inline(always)]
    pub fn open(self) -> OpenSlot<H> {
        OpenSlot { start: self.start(), len: self.0.array().stride(), word: opaque_ref(self.0.word()), slot: self }
    }

    /// The slot in `place`, which stays unless it is taken.
    #[inline(always)]
    pub fn peek(place: &mut Option<Self>) -> Option<Peeked<H, &mut Option<Self>>> {
        Some(Peeked { slot: Self(place.as_ref()?.0, PhantomData).open(), from: place })
    }

    /// Takes the slot out of `place` and sets its bit, if `token` has its array and the bit is not set already.
    #[inline(always)]
    pub fn send_home(place: &mut Option<Self>, token: &mut ArenaToken) -> Option<Arrivals<H>> {
        let slot = place.as_ref()?.0;
        let index = opaque(slot.index());
        let arrivals = set_bits(slot.array(), index, 1 << (index % 64), 1, token)?;
        *place = None;
        Some(arrivals)
    }

    /// [`Self::send_home`] for all the slots at the front of `places` that share a word of a bitmap.
    #[inline(always)]
    pub fn send_run_home(places: &mut [Option<Self>], token: &mut ArenaToken) -> Option<Arrivals<H>> {
        let leader = places.first()?.as_ref()?.0;
        let (bits, count) = gather(places, leader.0.get() & !63);
        // A slot that has two rights in this run leaves one bit for both.
        let arrivals = (bits.count_ones() as usize == count)
            .then(|| set_bits(leader.array(), leader.index(), bits, count, token))??;
        places[..count].fill_with(|| None);
        Some(arrivals)
    }
}

/// Slots that have come home.
pub struct Arrivals<H: 'static> {
    /// Their array.
    pub array: &'static SlotArray<H>,
    /// The word of its bitmap that they are in.
    pub word: usize,
    /// Their bits there.
    pub bits: u64,
    /// Their number.
    pub count: usize,
}

/// Sets `count` `bits` in the word that has the slot at `index`, unless one is set already. The caller gives up its rights to them.
#[inline(always)]
fn set_bits<H: Sync>(
    array: &'static SlotArray<H>,
    index: usize,
    bits: u64,
    count: usize,
    token: &mut ArenaToken,
) -> Option<Arrivals<H>> {
    let word = index / 64;
    if !array.belongs_to(token) {
        cold_path();
        return None;
    }
    // SAFETY: the index is below the capacity.
    let at_home = unsafe { array.home_bitmap().get_unchecked(word) };
    let before = at_home.load(Relaxed);
    if before & bits != 0 {
        cold_path();
        return None;
    }
    at_home.store(before | bits, Relaxed);
    Some(Arrivals { array, word, bits, count })
}

/// The bits and the number of the slots at the front of `places` that are among the 64 from the one named `first`.
#[inline(always)]
fn gather<H>(places: &[Option<FreeSlot<H>>], first: usize) -> (u64, usize) {
    let bit_of = |place: &Option<FreeSlot<H>>| place.as_ref().map_or(0, |free| free.0.0.get()) ^ first;
    let (mut bits, mut count) = (0, 0);
    // The inner loop is unrolled, which spares most slots the test for the end.
    let (chunks, last) = places.as_chunks::<8>();
    for chunk in chunks {
        for (index, bit) in chunk.iter().map(bit_of).enumerate() {
            if bit >= 64 {
                return (bits, count + index);
            }
            bits |= 1 << bit;
        }
        count += chunk.len();
    }
    last.iter()
        .map(bit_of)
        .take_while(|&bit| bit < 64)
        .fold((bits, count), |(bits, count), bit| (bits | 1 << bit, count + 1))
}

/// A [`FreeSlot`] that is being worked on.
pub struct OpenSlot<H: 'static> {
    slot: FreeSlot<H>,
    start: usize,
    len: usize,
    word: &'static AtomicU32,
}

impl<H: Sync> OpenSlot<H> {
    /// See [`FreeSlot::record`].
    #[inline(always)]
    pub fn record(&self) -> Record {
        Record(self.word.load(Relaxed))
    }

    /// Its memory.
    #[inline(always)]
    pub fn span(&self) -> Span<'_> {
        // SAFETY: this has the right to the slot, whose array therefore keeps its memory.
        unsafe { Span::new(self.start, self.len) }
    }

    /// The slot in one word again.
    #[inline(always)]
    pub fn close(self) -> FreeSlot<H> {
        self.slot
    }

    /// Chooses the place of its next block. Fails, and leaks the slot, if the place does not fit.
    #[inline(always)]
    pub fn fit(self, place: Place) -> Option<PlacedSlot<H>> {
        if !place.fits(self.len) {
            cold_path();
            return None;
        }
        Some(PlacedSlot { slot: self, place })
    }

    /// [`Self::fit`] for a block of `size` bytes, at the one among its aligned positions that lies `fraction` of the way
    /// along, out of 2^32. Each of them fits, which leaves one test to make.
    #[inline(always)]
    pub fn fit_along(self, fraction: u32, size: usize) -> Option<PlacedSlot<H>> {
        let whole_units = size & !(ALIGNMENT - 1);
        if whole_units >= self.len || !Place::at_start(size).fits(LONGEST_SLOT) {
            cold_path();
            return None;
        }
        let offset = (fraction as usize * (self.len - whole_units)) >> 32 & !(ALIGNMENT - 1);
        let place = Place { offset, size };
        debug_assert!(place.fits(self.len));
        Some(PlacedSlot { slot: self, place })
    }
}

/// An [`OpenSlot`] with the place of a block, which fits it.
pub struct PlacedSlot<H: 'static> {
    slot: OpenSlot<H>,
    place: Place,
}

impl<H: Sync> PlacedSlot<H> {
    /// The memory from the start of the block to the end of the slot.
    #[inline(always)]
    pub fn block_span(&self) -> Span<'_> {
        // SAFETY: this has the right to the slot, and the offset is aligned and within it.
        unsafe { Span::new(self.slot.start + self.place.offset, self.slot.len - self.place.offset) }
    }

    /// Gives the program the block, and answers with its address.
    #[inline(always)]
    pub fn hand_out(self, watched: bool) -> usize {
        let state = if watched { SlotState::Watched } else { SlotState::Live };
        self.slot.word.store(Record::new(state, self.place).0, Release);
        self.slot.start + self.place.offset
    }
}

/// The slot of a block that the program has disowned. Dropping it leaves the block live.
pub struct LiveSlot<'a, H: 'static> {
    array: &'static SlotArray<H>,
    index: usize,
    start: usize,
    len: usize,
    word: &'static AtomicU32,
    record: Record,
    is_watched: bool,
    place: Place,
    disowned: &'a mut Disowned,
}

impl<'a, H: Sync> LiveSlot<'a, H> {
    /// The live block that starts at the pointer, if it is in `array`. One that is watched counts only if `even_watched`.
    #[inline(always)]
    pub fn find(array: &'static SlotArray<H>, disowned: &'a mut Disowned, even_watched: bool) -> Option<Self> {
        let (index, offset) = array.locate(disowned.pointer())?;
        // SAFETY: the address is covered, so the array has this slot.
        let word = unsafe { array.records().get_unchecked(index) };
        let (start, len) = (disowned.pointer() - offset, array.stride());
        let record = Record(word.load(Acquire));
        let is_watched = even_watched && record.state() == SlotState::Watched;
        let plain = if is_watched { record.with(SlotState::Live) } else { record };
        let place = Place { offset, size: plain.size_if_live_at(offset)? };
        Some(Self { array, index, start, len, word, record, is_watched, place, disowned })
    }

    /// Which slot it is.
    #[inline(always)]
    pub fn slot(&self) -> SlotRef<H> {
        // SAFETY: `find` located this slot.
        unsafe { SlotRef::new(name(self.array, self.index)) }
    }

    /// Its record when it was found.
    #[inline(always)]
    pub fn record(&self) -> Record {
        self.record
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

    /// The memory from the start of the block to the end of the slot.
    #[inline(always)]
    pub fn block_span(&self) -> Span<'_> {
        // SAFETY: likewise, and the record shows that the offset is aligned and within the slot.
        unsafe { Span::new(self.start + self.place.offset, self.len - self.place.offset) }
    }

    /// Ends the block. The record changes before the bytes can, so that a thread that is viewing them can tell.
    /// If `atomic`, this fails when a racing free got there first.
    #[inline(always)]
    pub fn retire(self, atomic: bool) -> Option<OpenSlot<H>> {
        if atomic || self.is_watched {
            self.word.compare_exchange(self.record.0, self.record.with(SlotState::Freed).0, Acquire, Relaxed).ok()?;
        } else {
            self.word.store(Record(self.word.load(Relaxed)).ended().0, Relaxed);
        }
        fence(Release);
        let slot = FreeSlot(self.slot(), PhantomData);
        self.disowned.spend();
        Some(OpenSlot { slot, start: self.start, len: self.len, word: self.word })
    }

    /// [`Self::retire`], which puts the right to the slot in `place` and answers with its [`Self::block_span`].
    #[inline(always)]
    pub fn retire_into(self, atomic: bool, place: &mut Option<FreeSlot<H>>) -> Option<Span<'_>> {
        let (start, len) = (self.block_span().start(), self.block_span().len());
        *place = Some(self.retire(atomic)?.close());
        // SAFETY: the right to the slot stays in `place` while that is borrowed.
        Some(unsafe { Span::new(start, len) })
    }
}
