//! Whole pages of heap memory, and what the kernel can do to them in place.
#![allow(unsafe_code)]

use core::cell::Cell;
use core::marker::PhantomData;
use core::ops::Range;
use core::sync::atomic::{AtomicU8, Ordering::Relaxed};

use linux_raw_sys::general::{
    MADV_DODUMP, MADV_DOFORK, MADV_DONTNEED, MADV_GUARD_INSTALL, MADV_GUARD_REMOVE, MADV_HUGEPAGE, MADV_KEEPONFORK,
    MADV_NOHUGEPAGE, MADV_POPULATE_READ, MADV_POPULATE_WRITE,
};

use crate::sys::hooks::Hook;
use crate::sys::os::memory::{self, Access, Errno};
use crate::sys::{Readable, Span, page_size, process};

const UNTRIED: u8 = 0;
const WORKING: u8 = 1;
const MISSING: u8 = 2;
static MARKERS: AtomicU8 = AtomicU8::new(UNTRIED);

/// One or more whole pages of heap memory that only this thread may touch for `'a`: they are borrowed from
/// a mapping, or from the token that has every slot on them. Touching a guard among them ends the process, which is safe.
#[derive(Clone, Copy)]
pub struct Pages<'a> {
    start: usize,
    len: usize,
    right: PhantomData<&'a Cell<()>>,
}

impl<'a> Pages<'a> {
    /// # Safety
    /// The range is whole pages of heap memory, not empty, mapped for `'a` and this thread's alone.
    pub(in crate::sys) unsafe fn new(start: usize, len: usize) -> Self {
        Self { start, len, right: PhantomData }
    }

    /// The whole pages within `span`, if there are any.
    pub fn within(span: Span<'a>) -> Option<Self> {
        let (start, end) =
            (span.start().next_multiple_of(page_size()), (span.start() + span.len()) & !(page_size() - 1));
        (start < end).then(|| Self { start, len: end - start, right: PhantomData })
    }

    /// The first byte's address.
    pub fn start(self) -> usize {
        self.start
    }

    /// The length in bytes.
    pub fn len(self) -> usize {
        self.len
    }

    /// The pages as bytes.
    #[inline]
    pub fn span(self) -> Span<'a> {
        // SAFETY: pages meet all that a span asks.
        unsafe { Span::new(self.start, self.len) }
    }

    /// The whole pages within a range of bytes, if there are any.
    #[inline]
    pub fn part(self, range: Range<usize>) -> Option<Self> {
        let mask = page_size() - 1;
        let from = range.start.checked_add(mask)? & !mask;
        let to = range.end.min(self.len) & !mask;
        (from < to).then(|| Self { start: self.start + from, len: to - from, ..self })
    }

    /// Both as one, if they touch.
    pub fn join(self, other: Self) -> Option<Self> {
        let (low, high) = if self.start < other.start { (self, other) } else { (other, self) };
        (low.start + low.len == high.start).then_some(Self { len: low.len + high.len, ..low })
    }

    fn advise(self, advice: u32) -> Result<(), Errno> {
        // SAFETY: no Rust value lives in heap pages, and no advice used here unmaps them.
        unsafe { memory::advise(self.start, self.len, advice) }
    }

    fn protect(self, access: Access) -> bool {
        // SAFETY: no Rust value lives in heap pages.
        unsafe { memory::protect(self.start, self.len, access) }.is_ok()
    }

    /// Gives the memory back, so that it reads as zero. Fails on locked pages.
    #[must_use]
    pub fn discard(self) -> bool {
        self.advise(MADV_DONTNEED).is_ok()
    }

    /// Faults the pages in with one call, where the kernel can: for writing, or else as shared zeros.
    pub fn populate(self, for_writing: bool) {
        if process::facts().can_populate && !Hook::NoPopulate.is_set() {
            let _ = self.advise(if for_writing { MADV_POPULATE_WRITE } else { MADV_POPULATE_READ });
        }
    }

    /// Asks for transparent huge pages.
    pub fn ask_for_huge_pages(self) {
        let _ = self.advise(MADV_HUGEPAGE);
    }

    /// Keeps transparent huge pages away, which would make sparse memory resident.
    pub fn refuse_huge_pages(self) {
        let _ = self.advise(MADV_NOHUGEPAGE);
    }

    /// Drops the contents and makes any access fault, at no cost in mappings (Linux 6.13).
    #[must_use]
    pub fn mark_guard(self) -> bool {
        let state = MARKERS.load(Relaxed);
        if state == MISSING || Hook::NoGuardMarkers.is_set() {
            return false;
        }
        let installed = self.advise(MADV_GUARD_INSTALL);
        if state == WORKING {
            return installed.is_ok();
        }
        // Emulators report success and do nothing, so the first marker is judged by its effect.
        match installed.map(|_| self.advise(MADV_POPULATE_READ)) {
            Ok(Ok(_) | Err(Errno::INVAL)) | Err(Errno::INVAL) => {
                let _ = MARKERS.compare_exchange(UNTRIED, MISSING, Relaxed, Relaxed);
                false
            }
            Ok(Err(error)) => {
                if error == Errno::FAULT {
                    MARKERS.store(WORKING, Relaxed);
                }
                true
            }
            Err(_) => false,
        }
    }

    /// Undoes [`Self::mark_guard`], and any markers of the program's.
    #[must_use]
    pub fn unmark_guard(self) -> bool {
        MARKERS.load(Relaxed) == MISSING || self.advise(MADV_GUARD_REMOVE).is_ok()
    }

    /// Makes any access fault, at the cost of up to two mappings.
    #[must_use]
    pub fn forbid(self) -> bool {
        self.protect(Access::None)
    }

    /// Undoes [`Self::forbid`], and any `mprotect` by the program.
    #[must_use]
    pub fn allow(self) -> bool {
        self.protect(Access::ReadWrite)
    }

    /// Undoes the program's advice about forks and core dumps.
    #[must_use]
    pub fn forget_advice(self) -> bool {
        // A kernel that does not know `MADV_KEEPONFORK` has nothing for it to undo.
        self.advise(MADV_DOFORK).is_ok()
            && self.advise(MADV_DODUMP).is_ok()
            && matches!(self.advise(MADV_KEEPONFORK), Ok(_) | Err(Errno::INVAL))
    }
}
