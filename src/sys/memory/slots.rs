//! Heap memory cut into equal cells, each with one word of metadata kept elsewhere.
//!
//! A [`Cell`] is one machine word and exists only for an index that its grid has, so reaching its
//! memory and its word takes no bounds check.

use core::alloc::Layout;
use core::marker::PhantomData;
use core::num::NonZeroUsize;
use core::ops::Deref;
use core::ptr::{self, with_exposed_provenance};

use crate::sys::atomic::{Acquire, AtomicU32, AtomicUsize, Relaxed, Release};
use crate::sys::{Pages, Reclaim, Span, cpu, meta};

const INDEX_BITS: u32 = 16;
/// Division by a multiply is exact while offset times stride stays below `1 << SCALE`.
const SCALE: u32 = 42;
const MAX_LEN: usize = 1 << 21;
/// A stride's 16-byte units fit where a cell's index does.
const MAX_STRIDE: usize = 16 << (INDEX_BITS - 1);

/// The geometry, then a header of the owner's choosing, then the words. It exists only in metadata.
#[repr(C, align(64))]
pub struct Grid<H> {
    start: AtomicUsize,
    /// The bytes that cells cover. Zero while the grid has no memory.
    covered: AtomicU32,
    stride: AtomicU32,
    reciprocal: AtomicUsize,
    len: AtomicU32,
    capacity: u32,
    header: H,
}

impl<H> Deref for Grid<H> {
    type Target = H;

    #[inline(always)]
    fn deref(&self) -> &H {
        &self.header
    }
}

impl<H: Sync> Grid<H> {
    /// A grid with words for up to `capacity` cells, and no memory yet.
    pub fn new(capacity: usize, header: H) -> Option<&'static Self> {
        let capacity = u32::try_from(capacity).ok().filter(|&cells| cells <= 1 << INDEX_BITS)?;
        let (layout, _) = Layout::new::<Self>().extend(Layout::array::<AtomicU32>(capacity as usize).ok()?).ok()?;
        let room = meta::allocate(layout)?.cast::<Self>();
        // A cell keeps its index in the bits that the address does not need.
        if room.expose_provenance().leading_zeros() < INDEX_BITS {
            return None;
        }
        let ([start, reciprocal], [covered, stride, len]) = ([0; 2].map(AtomicUsize::new), [0; 3].map(AtomicU32::new));
        // SAFETY: the memory fits the grid and its words, which are zero; it is never freed.
        unsafe {
            room.write(Self { start, covered, stride, reciprocal, len, capacity, header });
            Some(room.as_ref())
        }
    }

    /// Cuts `pages` into as many cells of `stride` bytes as fit both them and the grid. `stride` is
    /// rounded up to a multiple of 16. Does nothing to a grid that has memory, or with
    /// pages whose address takes over 48 bits, which the kernel gives only when asked.
    pub fn seat(&self, pages: Pages<'static>, stride: usize) {
        let len = pages.len().min(MAX_LEN);
        let stride = stride.clamp(1, MAX_STRIDE).next_multiple_of(16);
        if (pages.start() + len - 1).leading_zeros() >= INDEX_BITS
            && self.start.compare_exchange(0, pages.start(), Relaxed, Relaxed).is_ok()
        {
            self.stride.store(stride as u32, Relaxed);
            self.reciprocal.store((1usize << SCALE).div_ceil(stride), Relaxed);
            self.len.store(len as u32, Release);
            self.covered.store(((len / stride).min(self.capacity()) * stride) as u32, Release);
        }
    }

    /// Takes the memory away, so that the grid can be seated again.
    pub fn unseat(&self, _: &Reclaim) -> Option<Pages<'static>> {
        let pages = self.pages();
        self.covered.store(0, Relaxed);
        self.len.store(0, Relaxed);
        self.start.store(0, Relaxed);
        pages
    }

    /// The memory, if the grid has any.
    pub fn pages(&self) -> Option<Pages<'static>> {
        let len = self.len.load(Acquire) as usize;
        // SAFETY: `seat` took these from a `Pages<'static>`.
        (len != 0).then(|| unsafe { Pages::new(self.start.load(Relaxed), len) })
    }

    /// The bytes in a cell.
    #[inline(always)]
    pub fn stride(&self) -> usize {
        self.stride.load(Relaxed) as usize
    }

    /// The most cells that the grid can have.
    pub fn capacity(&self) -> usize {
        self.capacity as usize
    }

    /// The number of cells.
    #[inline(always)]
    pub fn count(&self) -> usize {
        self.index_of(self.covered.load(Acquire) as usize)
    }

    /// The index of the cell that holds the byte `offset` bytes into the grid.
    #[inline(always)]
    pub fn index_of(&self, offset: usize) -> usize {
        offset.wrapping_mul(self.reciprocal.load(Relaxed)) >> SCALE
    }

    /// The index of the cell that holds `address`, if one does.
    #[inline(always)]
    pub fn index_within(&self, address: usize) -> Option<usize> {
        let covered = self.covered.load(Acquire) as usize;
        let offset = address.wrapping_sub(self.start.load(Relaxed));
        (offset < covered).then(|| self.index_of(offset))
    }

    /// The cell with this index.
    #[inline(always)]
    pub fn cell(&'static self, index: usize) -> Option<Cell<H>> {
        (index < self.count()).then(|| Cell::new(self, index))
    }

    /// [`Self::cell`] and [`Cell::locate`], for use in a loop.
    #[inline(always)]
    pub fn cell_finder(&'static self) -> impl Fn(usize) -> Option<Located<H>> {
        let count = self.count();
        let first = pack(self.start.load(Relaxed), self.stride());
        let step = self.stride() << INDEX_BITS;
        move |index| (index < count).then(|| Located { cell: Cell::new(self, index), span: first + index * step })
    }

    /// Asks the CPU for every cell's word and memory.
    pub fn prefetch(&self) {
        let (words, start) = (ptr::from_ref(self).addr() + size_of::<Self>(), self.start.load(Relaxed));
        (words..words + self.count() * size_of::<AtomicU32>()).step_by(cpu::LINE).for_each(cpu::prefetch);
        (start..start + self.covered.load(Relaxed) as usize).step_by(cpu::LINE).for_each(cpu::prefetch);
    }

    /// Every cell, in order.
    pub fn cells(&'static self) -> impl Iterator<Item = Cell<H>> {
        (0..self.count()).map(|index| Cell::new(self, index))
    }

    /// The cell that holds `address`, with its memory and its word.
    #[inline(always)]
    pub fn cell_at(&'static self, address: usize) -> Option<(Located<H>, Span<'static>, &'static AtomicU32)> {
        let covered = self.covered.load(Acquire) as usize;
        let start = self.start.load(Relaxed);
        let offset = address.wrapping_sub(start);
        if offset >= covered {
            return None;
        }
        let (index, stride) = (self.index_of(offset), self.stride());
        let start = start + index * stride;
        let located = Located { cell: Cell::new(self, index), span: pack(start, stride) };
        // SAFETY: the offset is covered, so the grid has this cell.
        unsafe { Some((located, Span::new(start, stride), self.word(index))) }
    }

    /// # Safety
    /// `index` is below the capacity.
    #[inline(always)]
    unsafe fn word(&'static self, index: usize) -> &'static AtomicU32 {
        // SAFETY: the words follow the grid, in memory whose provenance `new` exposed.
        unsafe { &*with_exposed_provenance::<AtomicU32>(ptr::from_ref(self).addr() + size_of::<Self>()).add(index) }
    }
}

/// One cell of a grid.
#[repr(transparent)]
pub struct Cell<H: 'static>(NonZeroUsize, PhantomData<&'static Grid<H>>);

impl<H> Clone for Cell<H> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<H> Copy for Cell<H> {}

// SAFETY: a cell is a transparent non-zero number, so zero is `None`.
unsafe impl<H> meta::Zeroable for Option<Cell<H>> {}

impl<H> PartialEq for Cell<H> {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl<H: Sync> Cell<H> {
    #[inline(always)]
    fn new(grid: &'static Grid<H>, index: usize) -> Self {
        // SAFETY: the grid's address is not zero, and `Grid::new` saw that the shift loses none of it.
        Self(unsafe { NonZeroUsize::new_unchecked(ptr::from_ref(grid).addr() << INDEX_BITS | index) }, PhantomData)
    }

    /// The grid that this is a cell of.
    #[inline(always)]
    pub fn grid(self) -> &'static Grid<H> {
        // SAFETY: `new` packed this address.
        unsafe { &*with_exposed_provenance(self.0.get() >> INDEX_BITS) }
    }

    /// The cell's place in its grid.
    #[inline(always)]
    pub fn index(self) -> usize {
        self.0.get() % (1 << INDEX_BITS)
    }

    /// The cell's memory.
    #[inline(always)]
    pub fn span(self) -> Span<'static> {
        let (start, stride) = (self.grid().start.load(Relaxed), self.grid().stride());
        // SAFETY: the grid had this cell, and only a `Reclaim` can have changed that.
        unsafe { Span::new(start + self.index() * stride, stride) }
    }

    /// The cell's word.
    #[inline(always)]
    pub fn word(self) -> &'static AtomicU32 {
        // SAFETY: the grid had this cell, and its capacity never changes.
        unsafe { self.grid().word(self.index()) }
    }

    /// The cell together with its memory.
    #[inline(always)]
    pub fn locate(self) -> Located<H> {
        let span = self.span();
        Located { cell: self, span: pack(span.start(), span.len()) }
    }
}

/// A cell that carries its memory's place, and so reaches it without reading its grid.
#[repr(C)]
pub struct Located<H: 'static> {
    cell: Cell<H>,
    /// The start, and below it the length in units of 16 bytes.
    span: usize,
}

/// `Grid::seat` has seen that both fit.
#[inline(always)]
fn pack(start: usize, len: usize) -> usize {
    start << INDEX_BITS | len >> 4
}

impl<H> Clone for Located<H> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<H> Copy for Located<H> {}

impl<H: Sync> Located<H> {
    /// The cell.
    #[inline(always)]
    pub fn cell(self) -> Cell<H> {
        self.cell
    }

    /// The cell's memory.
    #[inline(always)]
    pub fn span(self) -> Span<'static> {
        // SAFETY: this is what `Cell::span` gave.
        unsafe { Span::new(self.span >> INDEX_BITS, usize::from(self.span as u16) << 4) }
    }

    /// The cell's memory, if it is as long as `other`'s. Work that depends on the length is then done once for both.
    #[inline(always)]
    pub fn span_like(self, other: Self) -> Option<Span<'static>> {
        // SAFETY: the lengths are equal.
        (self.span as u16 == other.span as u16).then(|| unsafe { Span::new(self.span().start(), other.span().len()) })
    }

    /// Asks the CPU for the word and for both ends of the memory, which is taken to be `len` bytes long.
    #[inline(always)]
    pub fn prefetch(self, len: usize) {
        cpu::prefetch(ptr::from_ref(self.cell.word()).addr());
        cpu::prefetch(self.span().start());
        cpu::prefetch(self.span().start().wrapping_add(len).wrapping_sub(1));
    }
}
