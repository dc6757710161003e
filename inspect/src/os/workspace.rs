//! This crate's working memory. Each piece lies between inaccessible pages, and stays until this code is unloaded.
//!
//! The pieces are listed so that a scan can leave them out: they are full of copies of the words that it has read.
#![allow(unsafe_code)]

use core::ops::Range;
use core::ptr::{NonNull, null_mut};
use core::sync::atomic::Ordering::{Acquire, Release};
use core::sync::atomic::{AtomicPtr, AtomicU8, AtomicUsize};

use rustix::mm::{self, Advice, MapFlags, MprotectFlags, ProtFlags};

/// A multiple of every page size, and more than a C function without stack probes is likely to step over.
const GUARD: usize = 64 << 10;
/// No page is smaller.
const ALIGNMENT: usize = 4096;

/// The last bytes of a piece, where a stack that overflows cannot reach them.
struct Trailer {
    piece: Range<usize>,
    older: *const Trailer,
}

static NEWEST: AtomicPtr<Trailer> = AtomicPtr::new(null_mut());

/// A type that is valid when all its bytes are zero.
///
/// # Safety
/// It must be.
pub unsafe trait ValidAsZero {}

// SAFETY: an integer.
unsafe impl ValidAsZero for usize {}
// SAFETY: an integer.
unsafe impl ValidAsZero for AtomicUsize {}
// SAFETY: an array is its elements.
unsafe impl<T: ValidAsZero, const N: usize> ValidAsZero for [T; N] {}

/// Zeroed room for a `T`, which starts directly above a guard.
fn map<T>() -> Option<NonNull<T>> {
    const { assert!(align_of::<T>() <= ALIGNMENT) };
    map_bytes(size_of::<T>(), MapFlags::empty()).map(NonNull::cast)
}

/// `len` zeros, most of which will never be touched: the system sets no memory aside for them, and no core dump has them.
pub fn sparse(len: usize) -> Option<&'static [AtomicU8]> {
    let room = map_bytes(len, MapFlags::NORESERVE)?;
    // SAFETY: the memory is zero, which is valid, and is never unmapped. The advice changes no contents.
    unsafe {
        let _ = mm::madvise(room.as_ptr().cast(), len, Advice::LinuxDontDump);
        Some(NonNull::slice_from_raw_parts(room.cast(), len).as_ref())
    }
}

fn map_bytes(len: usize, flags: MapFlags) -> Option<NonNull<u8>> {
    let len = (len.min(isize::MAX as usize) + size_of::<Trailer>()).next_multiple_of(GUARD);
    // SAFETY: the mapping is new, and every access is within it.
    unsafe {
        let whole =
            mm::mmap_anonymous(null_mut(), len + 2 * GUARD, ProtFlags::empty(), MapFlags::PRIVATE | flags).ok()?;
        let start = whole.byte_add(GUARD);
        if mm::mprotect(start, len, MprotectFlags::READ | MprotectFlags::WRITE).is_err() {
            let _ = mm::munmap(whole, len + 2 * GUARD);
            return None;
        }
        let _ = mm::madvise(start, len, Advice::LinuxNoHugepage);
        let trailer = start.byte_add(len).cast::<Trailer>().sub(1);
        let _ = NEWEST.fetch_update(Release, Acquire, |older| {
            trailer.write(Trailer { piece: start.addr()..start.addr() + len, older });
            Some(trailer)
        });
        NonNull::new(start.cast())
    }
}

/// Whether so many bytes could be mapped now.
pub fn has_room(len: usize) -> bool {
    // SAFETY: the mapping is new, and nothing refers to it.
    unsafe {
        mm::mmap_anonymous(null_mut(), len, ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE)
            .and_then(|start| mm::munmap(start, len))
            .is_ok()
    }
}

/// A zero `T` at the start of a page. Its pages cost nothing until they are used.
pub fn zeroed<T: ValidAsZero>() -> Option<&'static mut T> {
    // SAFETY: the memory is zero, which is valid; it is ours alone and is never unmapped.
    map().map(|mut room| unsafe { room.as_mut() })
}

/// Moves `value` into working memory.
pub fn place<T>(value: T) -> Option<&'static mut T> {
    let mut room = map()?;
    // SAFETY: the memory fits a `T`, is ours alone and is never unmapped.
    unsafe {
        room.write(value);
        Some(room.as_mut())
    }
}

/// The addresses of all working memory.
pub fn pieces() -> impl Iterator<Item = Range<usize>> {
    // SAFETY: a link is null, or leads to a trailer that never changes.
    let follow = |link: *const Trailer| unsafe { link.as_ref() };
    core::iter::successors(follow(NEWEST.load(Acquire)), move |trailer| follow(trailer.older))
        .map(|trailer| trailer.piece.clone())
}

/// Unmaps all working memory.
///
/// # Safety
/// Nothing of this crate's that was made before is used again.
pub unsafe fn unmap_workspace() {
    let mut link = NEWEST.swap(null_mut(), Acquire).cast_const();
    // SAFETY: each trailer is read before its piece goes, and the caller vouches for the pieces.
    unsafe {
        while let Some(Trailer { piece, older }) = (!link.is_null()).then(|| link.read()) {
            let _ = mm::munmap(link.cast_mut().with_addr(piece.start - GUARD).cast(), piece.len() + 2 * GUARD);
            link = older;
        }
    }
}
