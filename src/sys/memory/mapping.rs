//! Owned address space: mapping it, moving it and giving it up.
#![allow(unsafe_code)]

use core::cell::Cell;
use core::marker::PhantomData;
use core::mem::ManuallyDrop;
use core::ops::Range;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::sys::hooks::Hook;
use crate::sys::os::memory::{self, Access, Errno, MapFlags, MremapFlags};
use crate::sys::{Pages, page_size};

/// Whether the kernel has refused `MREMAP_DONTUNMAP`.
static FLAG_UNKNOWN: AtomicBool = AtomicBool::new(false);

/// A range of addresses that is unmapped when this is dropped.
pub(in crate::sys) struct Extent {
    start: usize,
    len: usize,
}

impl Extent {
    /// Maps `len` bytes, rounded up to whole pages.
    pub fn new(len: usize, access: Access) -> Option<Self> {
        let page = page_size();
        let len = len.checked_next_multiple_of(page)?;
        // The kernel does not align to a page size that a test has made up.
        let extra = if Hook::Page.is_set() { page } else { 0 };
        // SAFETY: no `MAP_FIXED`.
        let start = unsafe { memory::map(0, len.checked_add(extra)?, access, MapFlags::empty()) }.ok()?;
        let before = start.next_multiple_of(page) - start;
        drop(Self { start, len: before });
        drop(Self { start: start + before + len, len: extra - before });
        Some(Self { start: start + before, len })
    }

    pub fn range(&self) -> Range<usize> {
        self.start..self.start + self.len
    }

    /// Keeps the first `len` bytes, in whole pages and one at least, and answers with the rest.
    fn split_off(&mut self, len: usize) -> Self {
        let len = len.clamp(1, self.len).next_multiple_of(page_size());
        let rest = Self { start: self.start + len, len: self.len - len };
        self.len = len;
        rest
    }
}

impl Drop for Extent {
    fn drop(&mut self) {
        if self.len != 0 {
            // SAFETY: the range is ours, and every view of it borrowed us. A failure only leaks it.
            let _ = unsafe { memory::unmap(self.start, self.len) };
        }
    }
}

/// Heap memory with one owner. Threads cannot share it, so its spans do not race.
pub struct Mapping(Extent, PhantomData<Cell<()>>);

/// Addresses that are held so that nothing else gets them. They are never read or written.
pub struct Reservation(Extent);

impl Mapping {
    /// Maps at least `len` bytes of zeros.
    pub fn new(len: usize) -> Option<Self> {
        Some(Self(Extent::new(len, Access::ReadWrite)?, PhantomData))
    }

    /// Maps at least `len` bytes, whose second page starts at a multiple of `align`, a power of two.
    pub fn with_second_page_aligned(len: usize, align: usize) -> Option<Self> {
        let page = page_size();
        let align = align.checked_next_power_of_two()?.max(page);
        let mut extent = Extent::new(len.max(1).checked_add(align - page)?, Access::ReadWrite)?;
        let before = (extent.start + page).wrapping_neg() % align;
        drop(Extent { start: extent.start, len: before });
        (extent.start, extent.len) = (extent.start + before, extent.len - before);
        extent.split_off(len);
        Some(Self(extent, PhantomData))
    }

    /// The memory.
    #[inline]
    pub fn pages(&self) -> Pages<'_> {
        // SAFETY: the extent is whole pages, and stays mapped while it is borrowed.
        unsafe { Pages::new(self.0.start, self.0.len) }
    }

    /// The addresses.
    pub fn range(&self) -> Range<usize> {
        self.0.range()
    }

    /// Parts it after `len` bytes, in whole pages and one at least. The second part is absent if that is all.
    pub fn split(mut self, len: usize) -> (Self, Option<Self>) {
        let rest = self.0.split_off(len);
        (self, (rest.len != 0).then_some(Self(rest, PhantomData)))
    }

    /// Takes in `next`, if that starts where this ends. Otherwise it comes back.
    pub fn append(&mut self, next: Self) -> Option<Self> {
        if self.range().end != next.0.start {
            return Some(next);
        }
        self.0.len += ManuallyDrop::new(next).0.len;
        None
    }

    /// # Safety
    /// The range is that of a mapping that was forgotten, and nothing else has the right to any of it.
    pub(super) unsafe fn from_range(range: Range<usize>) -> Self {
        Self(Extent { start: range.start, len: range.len() }, PhantomData)
    }

    /// Unmaps all but the first `len` bytes.
    pub fn truncate(&mut self, len: usize) {
        self.0.split_off(len);
    }

    /// Drops the memory and makes every access fault, keeping the addresses.
    pub fn seal(self) -> Reservation {
        // SAFETY: the range is ours, and no view of it outlives `self`.
        if unsafe { memory::map(self.0.start, self.0.len, Access::None, MapFlags::FIXED) }.is_err() {
            let _ = (self.pages().discard(), self.pages().forbid());
        }
        Reservation(self.0)
    }

    /// Grows to `len` bytes, elsewhere if need be. If it moved, the answer holds the old addresses,
    /// unless they could not be had again. Fails unless all the pages have the same protection.
    pub fn grow(&mut self, len: usize) -> Result<Option<Reservation>, ()> {
        let len = len.checked_next_multiple_of(page_size()).filter(|&len| len > self.0.len).ok_or(())?;
        let old = self.remap(len, MremapFlags::empty()).ok_or(())?;
        if old.start == self.0.start {
            return Ok(None);
        }
        // SAFETY: no `MAP_FIXED`. Kernels that do not know the flag take the address as a hint.
        let again = unsafe { memory::map(old.start, old.len, Access::None, MapFlags::FIXED_NOREPLACE) }.ok();
        let again = again.map(|start| Reservation(Extent { start, len: old.len }));
        Ok(again.filter(|held| held.0.start == old.start))
    }

    /// Whether [`Self::relocate`] may work: it needs Linux 5.7.
    pub fn can_relocate() -> bool {
        !Hook::NoDontUnmap.is_set() && !FLAG_UNKNOWN.load(Relaxed)
    }

    /// Moves the pages to new addresses, and answers with the old ones, sealed. Fails unless all
    /// the pages have the same protection and flags.
    pub fn relocate(&mut self) -> Option<Reservation> {
        if !Self::can_relocate() {
            return None;
        }
        let old = self.remap(self.0.len, MremapFlags::DONTUNMAP)?;
        Some(Self(ManuallyDrop::into_inner(old), PhantomData).seal())
    }

    /// `mremap`. The answer is the extent as it was.
    fn remap(&mut self, len: usize, flags: MremapFlags) -> Option<ManuallyDrop<Extent>> {
        let mut target = None;
        if Hook::Page.is_set() {
            // Only a move to a place of our own choosing keeps a made-up alignment.
            target = Some(Extent::new(len, Access::None)?);
        }
        let to = target.as_ref().map(|target| target.start);
        // SAFETY: both ranges are ours, and `&mut self` shows that no view of them is alive.
        let moved = unsafe { memory::remap(self.0.start, self.0.len, len, flags | MremapFlags::MAYMOVE, to) };
        if moved == Err(Errno::INVAL) && flags.contains(MremapFlags::DONTUNMAP) {
            FLAG_UNKNOWN.store(true, Relaxed);
        }
        let start = moved.ok()?;
        core::mem::forget(target);
        Some(ManuallyDrop::new(core::mem::replace(&mut self.0, Extent { start, len })))
    }
}

impl Reservation {
    /// The addresses held.
    pub fn range(&self) -> Range<usize> {
        self.0.range()
    }

    /// Gives up all but the first `len` bytes.
    pub fn truncate(&mut self, len: usize) {
        self.0.split_off(len);
    }
}
