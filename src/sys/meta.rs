//! Memory for metadata. It lies between inaccessible pages of its own, and is never freed.

use core::alloc::Layout;
use core::ops::Range;
use core::ptr::{NonNull, with_exposed_provenance_mut};

use super::atomic::{AtomicU16, AtomicU32, AtomicU64, AtomicUsize, Relaxed};
use super::mapping::{Extent, READ_WRITE};
use super::syscall::syscall;
use super::{LINE, Link, Lock, page_size};

/// A chunk is a quarter of all before it, within these bounds: few mappings, and little unused.
const CHUNK: Range<usize> = 512 << 10..16 << 20;
/// A transparent huge page, where ordinary ones are 4 KiB.
const HUGE: usize = 2 << 20;
/// About what a TLB reaches in ordinary pages. Below this, huge pages gained nothing that could be measured.
const TLB_REACH: usize = 8 << 20;

/// A type that is valid when all its bytes are zero.
///
/// # Safety
/// It must be.
pub unsafe trait Zeroable {}

macro_rules! zeroable {
    ($($type:ty),*) => {$(
        // SAFETY: an integer, or an atomic one.
        unsafe impl Zeroable for $type {}
    )*};
}
zeroable!(u8, u32, u64, usize, AtomicU16, AtomicU32, AtomicU64, AtomicUsize);
// SAFETY: an array is its elements.
unsafe impl<T: Zeroable, const N: usize> Zeroable for [T; N] {}

/// The head of one mapping of metadata.
struct Chunk {
    len: usize,
    older: Option<&'static Chunk>,
}

/// The parts of the newest chunks that have not been handed out.
struct Unused {
    ordinary: Range<usize>,
    huge: Range<usize>,
    /// The bytes that [`allocate_dense`] has been asked for.
    dense: usize,
}

impl Unused {
    const NONE: Self = Self { ordinary: 0..0, huge: 0..0, dense: 0 };
}

static UNUSED: Lock<Unused> = Lock::new(Unused::NONE);
static NEWEST: Link<Chunk> = Link::new();
static MAPPED: AtomicUsize = AtomicUsize::new(0);

/// Zeroed memory that nothing else refers to.
pub(super) fn allocate(layout: Layout) -> Option<NonNull<u8>> {
    take(&mut UNUSED.lock().ordinary, layout, page_size())
}

/// The same, for what grows with the heap, is all used, and is read at random. Past [`TLB_REACH`]
/// it goes on huge pages, which spares a large heap a miss in the TLB at each `free`.
pub(super) fn allocate_dense(layout: Layout) -> Option<NonNull<u8>> {
    let mut unused = UNUSED.lock();
    unused.dense = unused.dense.saturating_add(layout.size());
    let is_much = unused.dense > TLB_REACH && page_size() == 4096;
    let on_huge_pages = if is_much { take(&mut unused.huge, layout, HUGE) } else { None };
    on_huge_pages.or_else(|| take(&mut unused.ordinary, layout, page_size()))
}

/// Cuts from `unused`, which is first replaced by a chunk of pages of `unit` bytes if it is too short.
fn take(unused: &mut Range<usize>, layout: Layout, unit: usize) -> Option<NonNull<u8>> {
    // Neighbours may belong to different threads, so they share no line.
    let layout = layout.align_to(LINE).ok()?;
    loop {
        let start = unused.start.next_multiple_of(layout.align());
        if start != 0 && start.checked_add(layout.size())? <= unused.end {
            unused.start = start + layout.size();
            return NonNull::new(with_exposed_provenance_mut(start));
        }
        let least = layout.size().checked_add(layout.align() + size_of::<Chunk>())?;
        let wanted = (mapped() / 4).clamp(CHUNK.start, CHUNK.end).max(least);
        *unused = add_chunk(wanted, unit).or_else(|| add_chunk(least, unit))?;
    }
}

fn add_chunk(len: usize, unit: usize) -> Option<Range<usize>> {
    let (page, len) = (page_size(), len.checked_next_multiple_of(unit)?);
    let extent = Extent::with_second_page_aligned(len.checked_add(2 * page)?, unit, libc::PROT_NONE)?;
    let start = extent.start + page;
    let advice = if unit == page { libc::MADV_NOHUGEPAGE } else { libc::MADV_HUGEPAGE };
    // SAFETY: the extent is new and ours, and from here on it is never unmapped.
    let chunk = unsafe {
        syscall(libc::SYS_mprotect, [start, len, READ_WRITE as usize]).ok()?;
        core::mem::forget(extent);
        let _ = syscall(libc::SYS_madvise, [start, len, advice as usize]);
        let head = with_exposed_provenance_mut::<Chunk>(start);
        head.write(Chunk { len, older: NEWEST.get() });
        &*head
    };
    NEWEST.set(Some(chunk));
    MAPPED.fetch_add(len, Relaxed);
    Some(start + size_of::<Chunk>()..start + len)
}

/// Moves `value` into metadata.
pub fn place<T>(value: T) -> Option<&'static mut T> {
    let mut room = allocate(Layout::new::<T>())?.cast::<T>();
    // SAFETY: the memory fits a `T`, is ours alone and is never freed.
    unsafe {
        room.write(value);
        Some(room.as_mut())
    }
}

/// `len` values from `make`, built in place.
pub fn fill<T>(len: usize, mut make: impl FnMut(usize) -> T) -> Option<&'static mut [T]> {
    let room = allocate(Layout::array::<T>(len).ok()?)?.cast::<T>();
    // SAFETY: the memory fits `len` values, is ours alone and is never freed.
    unsafe {
        (0..len).for_each(|index| room.add(index).write(make(index)));
        Some(NonNull::slice_from_raw_parts(room, len).as_mut())
    }
}

/// A zero `T`, whose pages stay untouched until it is used.
pub fn zeroed<T: Zeroable>() -> Option<&'static mut T> {
    zeroed_slice(1)?.first_mut()
}

/// `len` zero values, whose pages stay untouched until they are used.
pub fn zeroed_slice<T: Zeroable>(len: usize) -> Option<&'static mut [T]> {
    slice_from(allocate, len)
}

/// `len` zero values, placed as by [`allocate_dense`].
pub fn dense_slice<T: Zeroable>(len: usize) -> Option<&'static mut [T]> {
    slice_from(allocate_dense, len)
}

fn slice_from<T: Zeroable>(allocate: fn(Layout) -> Option<NonNull<u8>>, len: usize) -> Option<&'static mut [T]> {
    let room = allocate(Layout::array::<T>(len).ok()?)?.cast::<T>();
    // SAFETY: both ways to allocate give zeros, which are valid; they are ours alone and are never freed.
    Some(unsafe { NonNull::slice_from_raw_parts(room, len).as_mut() })
}

/// The bytes mapped for metadata.
pub fn mapped() -> usize {
    MAPPED.load(Relaxed)
}

/// The bytes of those that have been handed out.
pub fn used() -> usize {
    let unused = UNUSED.lock();
    mapped() - unused.ordinary.len() - unused.huge.len()
}

/// The address ranges that hold metadata.
pub fn chunks() -> impl Iterator<Item = Range<usize>> {
    core::iter::successors(NEWEST.get(), |chunk| chunk.older).map(|chunk| {
        let start = core::ptr::from_ref(chunk).addr();
        start..start + chunk.len
    })
}

/// Unmaps all metadata, so that a fuzzer can make a heap for each input.
///
/// # Safety
/// Nothing that was placed in metadata is ever used again.
#[cfg(feature = "shadow")]
pub unsafe fn unmap_metadata() {
    let mut unused = UNUSED.lock();
    while let Some(chunk) = NEWEST.get() {
        NEWEST.set(chunk.older);
        drop(Extent { start: core::ptr::from_ref(chunk).addr() - page_size(), len: chunk.len + 2 * page_size() });
    }
    MAPPED.store(0, Relaxed);
    *unused = Unused::NONE;
}

/// See [`Lock::freeze`].
pub fn freeze() {
    UNUSED.freeze();
}

/// See [`Lock::thaw`].
pub fn thaw() {
    UNUSED.thaw();
}
