//! Memory for metadata. It lies between inaccessible pages of its own, and is never freed.
#![allow(unsafe_code)]

use core::alloc::Layout;
use core::ops::Range;
use core::ptr::{NonNull, with_exposed_provenance_mut};

use crate::sys::atomic::{AtomicU16, AtomicU32, AtomicU64, AtomicUsize, Relaxed};
use crate::sys::mapping::Extent;
use crate::sys::os::memory::{self, Access};
use crate::sys::{LINE, Link, Lock, page_size, process};

/// A chunk is a quarter of all before it, within these bounds: few mappings, and little unused.
const CHUNK: Range<usize> = 384 << 10..16 << 20;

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
// SAFETY: zero is the null pointer, which is `None`.
unsafe impl<T> Zeroable for Link<T> {}
// SAFETY: likewise.
unsafe impl<T> Zeroable for Option<&'static mut T> {}

/// The head of one mapping of metadata.
struct Chunk {
    len: usize,
    older: Option<&'static Chunk>,
}

/// The part of the newest chunk that has not been handed out.
static UNUSED: Lock<Range<usize>> = Lock::new(0..0);
static NEWEST: Link<Chunk> = Link::new();
/// The bytes in all chunks.
pub static MAPPED: AtomicUsize = AtomicUsize::new(0);

/// Zeroed memory that nothing else refers to.
pub(in crate::sys) fn allocate(layout: Layout) -> Option<NonNull<u8>> {
    // Neighbours may belong to different threads, so they share no line.
    let layout = layout.align_to(LINE).ok()?;
    let mut unused = UNUSED.lock();
    loop {
        let start = unused.start.next_multiple_of(layout.align());
        if start != 0 && start.checked_add(layout.size())? <= unused.end {
            unused.start = start + layout.size();
            return NonNull::new(with_exposed_provenance_mut(start));
        }
        let least = layout.size().checked_add(layout.align() + size_of::<Chunk>())?;
        let wanted = (mapped() / 4).clamp(CHUNK.start, CHUNK.end).max(least);
        *unused = add_chunk(wanted).or_else(|| add_chunk(least))?;
    }
}

fn add_chunk(len: usize) -> Option<Range<usize>> {
    let page = page_size();
    let extent = Extent::new(len.checked_add(2 * page)?, Access::None)?;
    let (start, len) = (extent.range().start + page, extent.range().len() - 2 * page);
    // SAFETY: the extent is new and ours, and from here on it is never unmapped.
    let chunk = unsafe {
        memory::protect(start, len, Access::ReadWrite).ok()?;
        core::mem::forget(extent);
        let _ = memory::advise(start, len, linux_raw_sys::general::MADV_NOHUGEPAGE);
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
    try_fill(len, |index| Some(make(index)))
}

/// [`fill`], which fails if `make` does.
pub fn try_fill<T>(len: usize, mut make: impl FnMut(usize) -> Option<T>) -> Option<&'static mut [T]> {
    let room = allocate(Layout::array::<T>(len).ok()?)?.cast::<T>();
    // SAFETY: the memory fits `len` values, is ours alone and is never freed.
    unsafe {
        for index in 0..len {
            room.add(index).write(make(index)?);
        }
        Some(NonNull::slice_from_raw_parts(room, len).as_mut())
    }
}

/// A zero `T`, whose pages stay untouched until it is used.
pub fn zeroed<T: Zeroable>() -> Option<&'static mut T> {
    zeroed_slice(1)?.first_mut()
}

/// Follows `link`, first making a zero target if there is none. The loser of a race wastes its own.
pub fn follow<T: Zeroable>(link: &Link<T>) -> Option<&'static T> {
    if link.get().is_none() {
        link.replace(None, Some(zeroed()?));
    }
    link.get()
}

/// `len` zero values, whose pages stay untouched until they are used.
pub fn zeroed_slice<T: Zeroable>(len: usize) -> Option<&'static mut [T]> {
    let room = allocate(Layout::array::<T>(len).ok()?)?.cast::<T>();
    // SAFETY: the memory is zero, which is valid; it is ours alone and is never freed.
    Some(unsafe { NonNull::slice_from_raw_parts(room, len).as_mut() })
}

/// Gives back the whole pages of `links` that lead nowhere. A link that is set meanwhile may be lost.
pub fn release_unset<T>(links: &[Link<T>]) {
    let skipped = links.as_ptr().align_offset(page_size()).min(links.len());
    let pages = links[skipped..].chunks_exact(page_size() / size_of::<Link<T>>());
    for page in pages.filter(|page| page.iter().all(|link| link.is(None))) {
        // SAFETY: the page holds only links, for which zero is valid and which anyone may change.
        unsafe { release_pages(page.as_ptr().addr()..page.as_ptr().addr() + page_size()) };
    }
}

/// Gives back the whole pages within `range`, which then read as zero.
///
/// # Safety
/// The range holds only atomics in metadata, for which zero is valid at any time.
pub(super) unsafe fn release_pages(range: Range<usize>) {
    let (start, end) = (range.start.next_multiple_of(page_size()), range.end & !(page_size() - 1));
    if start < end {
        // SAFETY: the caller vouches for the pages.
        let _ = unsafe { memory::advise(start, end - start, linux_raw_sys::general::MADV_DONTNEED) };
    }
}

/// The bytes mapped for metadata.
pub fn mapped() -> usize {
    MAPPED.load(Relaxed)
}

/// The addresses of those that have not been handed out. No more are while the answer is held.
pub fn unused() -> impl core::ops::Deref<Target = Range<usize>> {
    UNUSED.lock()
}

/// The address ranges that hold metadata.
pub fn chunks() -> impl Iterator<Item = Range<usize>> {
    core::iter::successors(NEWEST.get(), |chunk| chunk.older).map(|chunk| {
        let start = core::ptr::from_ref(chunk).addr();
        start..start + chunk.len
    })
}

/// Unmaps all metadata, for a plugin that is unloaded, and so that a fuzzer can make a heap for each input.
///
/// # Safety
/// Nothing that was placed in metadata is ever used again.
pub unsafe fn unmap_metadata() {
    let mut unused = UNUSED.lock();
    while let Some(chunk) = NEWEST.get() {
        NEWEST.set(chunk.older);
        // SAFETY: `add_chunk` mapped this, and the caller vouches that it is not used again.
        let _ = unsafe { memory::unmap(core::ptr::from_ref(chunk).addr() - page_size(), chunk.len + 2 * page_size()) };
    }
    MAPPED.store(0, Relaxed);
    *unused = 0..0;
}

/// Unmaps the ranges of a `heap`, and then all that this layer has mapped for itself.
///
/// # Safety
/// The ranges are the caller's. Nothing uses them, metadata or the process's lineage again.
pub unsafe fn unmap_everything(heap: impl Iterator<Item = Range<usize>>) {
    let lineage = process::facts().lineage.iter().flat_map(|lineage| lineage.words());
    // SAFETY: the caller vouches for all of it.
    unsafe {
        heap.chain(lineage).for_each(|range| _ = memory::unmap(range.start, range.len()));
        unmap_metadata();
    }
}

/// See [`Lock::freeze`].
pub fn freeze() {
    UNUSED.freeze();
}

/// See [`Lock::thaw`].
pub fn thaw() {
    UNUSED.thaw();
}
