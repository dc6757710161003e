//! Owned address space: mapping it, moving it and giving it up.
#![allow(unsafe_code)]

use core::cell::Cell;
use core::marker::PhantomData;
use core::mem::ManuallyDrop;
use core::ops::Range;
use core::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use linux_raw_sys::general::MREMAP_FIXED;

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

    /// Maps at least `len` bytes, whose second page starts at a multiple of `align`, a power of two. What is left over
    /// after them is kept.
    fn with_second_page_aligned(len: usize, align: usize, access: Access) -> Option<Self> {
        let page = page_size();
        let align = align.checked_next_power_of_two()?.max(page);
        let mut extent = Self::new(len.max(1).checked_add(align - page)?, access)?;
        let before = (extent.start + page).wrapping_neg() % align;
        drop(Self { start: extent.start, len: before });
        (extent.start, extent.len) = (extent.start + before, extent.len - before);
        Some(extent)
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

    /// Maps at least `len` bytes, whose second page starts at a multiple of `align`, a power of two. If `is_padded` it
    /// also keeps what aligning left over after them: the kernel fills addresses downwards, so that would become a hole.
    pub fn with_second_page_aligned(len: usize, align: usize, is_padded: bool) -> Option<Self> {
        let mut extent = Extent::with_second_page_aligned(len, align, Access::ReadWrite)?;
        if !is_padded {
            extent.split_off(len);
        }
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
        let old = self.remap(len, MremapFlags::empty(), Target::Near(0)).ok_or(())?;
        Ok((old.start != self.0.start).then(|| Reservation::at(old.range())).flatten())
    }

    /// Whether [`Self::relocate`] may work: it needs Linux 5.7.
    pub fn can_relocate() -> bool {
        !Hook::NoDontUnmap.is_set() && !FLAG_UNKNOWN.load(Relaxed)
    }

    /// Moves the pages to new addresses, and answers with the old ones, sealed. As a rule the second page then starts at a
    /// multiple of `align`. Fails unless all the pages have the same protection and flags.
    pub fn relocate(&mut self, align: usize) -> Option<Reservation> {
        if !Self::can_relocate() {
            return None;
        }
        // A move to a fixed place would take along pages whose flags differ, so the place is only a hint.
        let vacancy = (align > page_size()).then(|| Extent::with_second_page_aligned(self.0.len, align, Access::None));
        let hint = vacancy.flatten().map_or(0, |vacancy| vacancy.start);
        let old = self.remap(self.0.len, MremapFlags::DONTUNMAP, Target::Near(hint))?;
        Some(Self(ManuallyDrop::into_inner(old), PhantomData).seal())
    }

    /// Moves locked pages to new addresses. The answer holds the old ones, unless they could not be had again.
    ///
    /// [`Self::relocate`] would do, but that many kernels then count the pages against `RLIMIT_MEMLOCK` twice, for good.
    pub fn relocate_locked(&mut self) -> Result<Option<Reservation>, ()> {
        // A failure may leak its target, so after a few there are no more tries.
        const MOST_FAILURES: usize = 4;
        static FAILURES: AtomicUsize = AtomicUsize::new(0);
        let target = (FAILURES.load(Relaxed) < MOST_FAILURES)
            .then(|| Extent::new(self.0.len, Access::None))
            .flatten()
            .ok_or(())?;
        let Some(old) = self.remap(self.0.len, MremapFlags::empty(), Target::Over(target)) else {
            FAILURES.fetch_add(1, Relaxed);
            return Err(());
        };
        Ok(Reservation::at(old.range()))
    }

    /// `mremap`. The answer is the extent as it was.
    fn remap(&mut self, len: usize, mut flags: MremapFlags, mut target: Target) -> Option<ManuallyDrop<Extent>> {
        if Hook::Page.is_set() && matches!(target, Target::Near(_)) {
            // Only a move to a place of our own choosing keeps a made-up alignment.
            target = Target::Over(Extent::new(len, Access::None)?);
        }
        let to = match target {
            Target::Near(hint) => hint,
            // Even a call that fails may have unmapped it, so it is never ours to unmap again.
            Target::Over(extent) if extent.len >= len => {
                flags |= MremapFlags::from_bits_retain(MREMAP_FIXED);
                ManuallyDrop::new(extent).start
            }
            Target::Over(_) => return None,
        };
        // SAFETY: the mapping is ours, as is a fixed target, and `&mut self` shows that no view of it is alive.
        let moved = unsafe { memory::remap(self.0.start, self.0.len, len, flags | MremapFlags::MAYMOVE, to) };
        if moved == Err(Errno::INVAL) && flags.contains(MremapFlags::DONTUNMAP) && to == 0 {
            FLAG_UNKNOWN.store(true, Relaxed);
        }
        let start = moved.ok()?;
        Some(ManuallyDrop::new(core::mem::replace(&mut self.0, Extent { start, len })))
    }
}

/// Where a mapping moves to.
enum Target {
    /// Unused addresses: these if they are, and are not zero.
    Near(usize),
    /// These, which it replaces.
    Over(Extent),
}

impl Reservation {
    /// Holds `range`, if it is unused.
    fn at(range: Range<usize>) -> Option<Self> {
        // SAFETY: no `MAP_FIXED`. Kernels that do not know the flag take the address as a hint.
        let start = unsafe { memory::map(range.start, range.len(), Access::None, MapFlags::FIXED_NOREPLACE) }.ok()?;
        Some(Self(Extent { start, len: range.len() })).filter(|_| start == range.start)
    }

    /// Whether the process's limits leave room for one of `len` bytes.
    pub fn is_possible(len: usize) -> bool {
        Extent::new(len, Access::None).is_some()
    }

    /// The addresses held.
    pub fn range(&self) -> Range<usize> {
        self.0.range()
    }

    /// Gives up all but the first `len` bytes.
    pub fn truncate(&mut self, len: usize) {
        self.0.split_off(len);
    }
}
