//! Owned address space: mapping it, moving it and giving it up.

use core::ffi::c_int;
use core::mem::ManuallyDrop;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::sys::hooks::Hook;
use crate::sys::syscall::syscall;
use crate::sys::{Pages, page_size};

const MREMAP_DONTUNMAP: c_int = 4;
/// Whether the kernel has refused that flag.
static FLAG_UNKNOWN: AtomicBool = AtomicBool::new(false);
pub(in crate::sys) const READ_WRITE: c_int = libc::PROT_READ | libc::PROT_WRITE;

/// # Safety
/// With `MAP_FIXED`, the range is the caller's to replace.
unsafe fn map(at: usize, len: usize, protection: c_int, flags: c_int) -> Option<usize> {
    let flags = flags | libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
    // SAFETY: without `MAP_FIXED` the kernel picks unused addresses.
    unsafe { syscall(libc::SYS_mmap, [at, len, protection as usize, flags as usize, usize::MAX, 0]) }.ok()
}

/// A range of addresses that is unmapped when this is dropped.
pub(in crate::sys) struct Extent {
    pub start: usize,
    pub len: usize,
}

impl Extent {
    /// Maps `len` bytes, rounded up to whole pages.
    pub fn new(len: usize, protection: c_int) -> Option<Self> {
        let page = page_size();
        let len = len.checked_next_multiple_of(page)?;
        // The kernel does not align to a page size that a test has made up.
        let extra = if Hook::Page.is_set() { page } else { 0 };
        // SAFETY: no `MAP_FIXED`.
        let start = unsafe { map(0, len.checked_add(extra)?, protection, 0) }?;
        let before = start.next_multiple_of(page) - start;
        drop(Self { start, len: before });
        drop(Self { start: start + before + len, len: extra - before });
        Some(Self { start: start + before, len })
    }

    /// Unmaps all but the first `len` bytes, in whole pages and one at least.
    fn truncate(&mut self, len: usize) {
        let len = len.clamp(1, self.len).next_multiple_of(page_size());
        drop(Self { start: self.start + len, len: self.len - len });
        self.len = len;
    }
}

impl Drop for Extent {
    fn drop(&mut self) {
        if self.len != 0 {
            // SAFETY: the range is ours, and every view of it borrowed us. A failure only leaks it.
            let _ = unsafe { syscall(libc::SYS_munmap, [self.start, self.len]) };
        }
    }
}

/// Heap memory with one owner.
pub struct Mapping(Extent);

/// Addresses that are held so that nothing else gets them. They are never read or written.
pub struct Reservation(Extent);

impl Mapping {
    /// Maps at least `len` bytes of zeros.
    pub fn new(len: usize) -> Option<Self> {
        Extent::new(len, READ_WRITE).map(Self)
    }

    /// Maps at least `len` bytes, whose second page starts at a multiple of `align`, a power of two.
    pub fn with_second_page_aligned(len: usize, align: usize) -> Option<Self> {
        let page = page_size();
        let align = align.checked_next_power_of_two()?.max(page);
        let mut extent = Extent::new(len.max(1).checked_add(align - page)?, READ_WRITE)?;
        let before = (extent.start + page).wrapping_neg() % align;
        drop(Extent { start: extent.start, len: before });
        (extent.start, extent.len) = (extent.start + before, extent.len - before);
        extent.truncate(len);
        Some(Self(extent))
    }

    /// The memory.
    #[inline]
    pub fn pages(&self) -> Pages<'_> {
        // SAFETY: the extent is whole pages, and stays mapped while it is borrowed.
        unsafe { Pages::new(self.0.start, self.0.len) }
    }

    /// The memory, for good.
    pub fn leak(self) -> Pages<'static> {
        let kept = ManuallyDrop::new(self);
        // SAFETY: the extent is now never unmapped, but through `Reclaim`.
        unsafe { Pages::new(kept.0.start, kept.0.len) }
    }

    /// Unmaps all but the first `len` bytes.
    pub fn truncate(&mut self, len: usize) {
        self.0.truncate(len);
    }

    /// Drops the memory and makes every access fault, keeping the addresses.
    pub fn seal(self) -> Reservation {
        // SAFETY: the range is ours, and no view of it outlives `self`.
        if unsafe { map(self.0.start, self.0.len, libc::PROT_NONE, libc::MAP_FIXED) }.is_none() {
            let _ = (self.pages().discard(), self.pages().forbid());
        }
        Reservation(self.0)
    }

    /// Grows to `len` bytes, elsewhere if need be. If it moved, the answer holds the old addresses,
    /// unless they could not be had again. Fails unless all the pages have the same protection.
    pub fn grow(&mut self, len: usize) -> Result<Option<Reservation>, ()> {
        let len = len.checked_next_multiple_of(page_size()).filter(|&len| len > self.0.len).ok_or(())?;
        let old = self.remap(len, 0).ok_or(())?;
        if old.start == self.0.start {
            return Ok(None);
        }
        // SAFETY: no `MAP_FIXED`. Kernels that do not know the flag take the address as a hint.
        let again = unsafe { map(old.start, old.len, libc::PROT_NONE, libc::MAP_FIXED_NOREPLACE) };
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
        let old = self.remap(self.0.len, MREMAP_DONTUNMAP)?;
        Some(Self(ManuallyDrop::into_inner(old)).seal())
    }

    /// `mremap`. The answer is the extent as it was.
    fn remap(&mut self, len: usize, flags: c_int) -> Option<ManuallyDrop<Extent>> {
        let (mut flags, mut target) = (flags | libc::MREMAP_MAYMOVE, None);
        if Hook::Page.is_set() {
            // Only a move to a place of our own choosing keeps a made-up alignment.
            (flags, target) = (flags | libc::MREMAP_FIXED, Some(Extent::new(len, libc::PROT_NONE)?));
        }
        let to = target.as_ref().map_or(0, |target| target.start);
        // SAFETY: both ranges are ours, and `&mut self` shows that no view of them is alive.
        let moved = unsafe { syscall(libc::SYS_mremap, [self.0.start, self.0.len, len, flags as usize, to]) };
        if moved == Err(libc::EINVAL) && flags & MREMAP_DONTUNMAP != 0 {
            FLAG_UNKNOWN.store(true, Relaxed);
        }
        let start = moved.ok()?;
        core::mem::forget(target);
        Some(ManuallyDrop::new(core::mem::replace(&mut self.0, Extent { start, len })))
    }
}

impl Reservation {
    /// The addresses held.
    pub fn range(&self) -> core::ops::Range<usize> {
        self.0.start..self.0.start + self.0.len
    }

    /// Gives up all but the first `len` bytes.
    pub fn truncate(&mut self, len: usize) {
        self.0.truncate(len);
    }
}

/// The right to take back memory that was leaked for good.
///
/// Views of such memory are `Copy`, so no type can show that the last one is gone. Whoever makes
/// this value vouches for the code that it is given to, as `GlobalAlloc` does for the same code.
pub struct Reclaim(());

impl Reclaim {
    /// # Safety
    /// The holder unmaps pages, or moves a [`crate::sys::Grid`], only when no view or cell of them is in
    /// use or will be used again.
    pub const unsafe fn new() -> Self {
        Self(())
    }

    /// Unmaps the pages.
    pub fn unmap(&self, pages: Pages<'static>) {
        drop(Extent { start: pages.start(), len: pages.len() });
    }
}
