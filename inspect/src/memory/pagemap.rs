//! Which pages may hold something that the program wrote.
//!
//! `PAGEMAP_SCAN` (Linux 6.7) skips holes at no cost. Without it, `/proc/self/pagemap` is read entry
//! by entry, and a process that may not open that asks `mincore`.
#![allow(unsafe_code)]

use core::ops::Range;

use linux_raw_sys::general::{self as kernel, __NR_mincore, PM_SCAN_WP_MATCHING, page_region, pm_scan_arg};
use rustix::io::{self, Errno};
use rustix::ioctl::opcode;
use s2alloc_linux::process::kernel_page;
use s2alloc_linux::syscall::syscall;

use super::maps::{Area, Backing};
use crate::doubt::Doubt;
use crate::os::file::File;
use crate::os::proc::Proc;

const PAGEMAP_SCAN: u32 = opcode::read_write::<pm_scan_arg>(b'f', 16);

// The categories of `PAGEMAP_SCAN`, as wide as its fields.
const TRACKED: u64 = kernel::PAGE_IS_WPALLOWED as u64;
const WRITTEN: u64 = kernel::PAGE_IS_WRITTEN as u64;
const FILE: u64 = kernel::PAGE_IS_FILE as u64;
const IN_USE: u64 = (kernel::PAGE_IS_PRESENT | kernel::PAGE_IS_SWAPPED) as u64;
const GUARD: u64 = kernel::PAGE_IS_GUARD as u64;

// The bits of an entry in `/proc/self/pagemap`.
const ENTRY_PRESENT: usize = 1 << 63;
const ENTRY_SWAPPED: usize = 1 << 62;
const ENTRY_FILE: usize = 1 << 61;

/// Pages are protected this many at a time, just before they are read: a write that came
/// in between would cost a second reading. It also bounds how long the kernel keeps `mmap` waiting.
const BATCH: u64 = 512;

/// A query that asks for nothing.
// SAFETY: it is plain numbers.
const BLANK: pm_scan_arg = unsafe { core::mem::zeroed() };

/// Which of the pages in use to list.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Wanted {
    /// All.
    All,
    /// All tracked ones, which are then protected.
    AllToProtect,
    /// Tracked ones written since they were protected, which are then protected again.
    WrittenToProtect,
    /// All but those that are still protected.
    Unprotected,
    /// Tracked ones that count as protected.
    Protected,
}

type Each<'a> = &'a mut dyn FnMut(Range<usize>) -> Result<(), Doubt>;

/// The page tables of this process.
pub struct Pagemap {
    file: Option<File>,
    /// If the kernel has `PAGEMAP_SCAN`, the categories that it knows and that are never wanted.
    unwanted: Option<u64>,
}

impl Pagemap {
    /// Finds the best way that is allowed.
    pub fn open(proc: &Proc) -> Self {
        let mut map = Self { file: proc.file(c"pagemap"), unwanted: None };
        let knows = |&category_mask: &u64| map.ask(&mut pm_scan_arg { category_mask, ..BLANK }, &mut []).is_ok();
        map.unwanted = [GUARD, 0].into_iter().find(knows);
        map
    }

    /// Whether it skips holes and can tell written pages. If not, it needs detailed areas and lists all pages.
    pub fn can_scan(&self) -> bool {
        self.unwanted.is_some()
    }

    fn ask(&self, query: &mut pm_scan_arg, runs: &mut [page_region]) -> io::Result<usize> {
        query.size = size_of::<pm_scan_arg>() as u64;
        (query.vec, query.vec_len) = (if runs.is_empty() { 0 } else { runs.as_mut_ptr() as u64 }, runs.len() as u64);
        // SAFETY: the kernel writes within `query` and `runs`. Protection changes no contents.
        unsafe { self.file.as_ref().ok_or(Errno::NOENT)?.control(PAGEMAP_SCAN, query) }
    }

    /// Calls `each` with the runs of wanted pages in a part of `area`, which is whole pages.
    pub fn list(&self, area: &Area, part: Range<usize>, wanted: Wanted, each: Each) -> Result<(), Doubt> {
        match (self.unwanted, &self.file) {
            // A shared page keeps its contents when it leaves this process's page tables.
            _ if area.backing == Backing::Shared => in_core(part, each),
            (Some(unwanted), _) if matches!(area.backing, Backing::Copied | Backing::Code) => {
                self.scan(part, wanted, unwanted | FILE, each)
            }
            (Some(unwanted), _) => self.scan(part, wanted, unwanted, each),
            _ if area.resident + area.swapped == 0 => Ok(()),
            (_, Some(file)) => by_entries(file, part, each),
            _ if area.swapped == 0 => in_core(part, each),
            _ => each(part),
        }
    }

    fn scan(&self, part: Range<usize>, wanted: Wanted, unwanted: u64, each: Each) -> Result<(), Doubt> {
        // A page is listed if, with the `inverted` categories flipped, it has `all_of` some and `any_of` others.
        let (inverted, all_of, any_of) = match wanted {
            Wanted::All | Wanted::AllToProtect => (0, 0, IN_USE),
            Wanted::WrittenToProtect => (0, WRITTEN, IN_USE),
            Wanted::Unprotected => (TRACKED, 0, WRITTEN | TRACKED),
            Wanted::Protected => (WRITTEN, WRITTEN | TRACKED, IN_USE),
        };
        let mut query = pm_scan_arg {
            start: part.start as u64,
            end: part.end as u64,
            category_inverted: unwanted | inverted,
            category_mask: unwanted | all_of,
            category_anyof_mask: any_of,
            return_mask: IN_USE,
            ..BLANK
        };
        if matches!(wanted, Wanted::AllToProtect | Wanted::WrittenToProtect) {
            (query.flags, query.max_pages) = (PM_SCAN_WP_MATCHING.into(), BATCH);
        }
        let mut runs = [page_region { start: 0, end: 0, categories: 0 }; 64];
        while query.start < query.end {
            let count = self.ask(&mut query, &mut runs).map_err(|_| Doubt::Unreadable)?;
            for run in runs.iter().take(count).filter(|run| run.categories != 0) {
                each(run.start as usize..run.end as usize)?;
            }
            query.start = query.walk_end;
        }
        Ok(())
    }
}

/// Calls `each` with the runs of pages from `start` on whose entries are `in_use`.
fn runs<T>(start: usize, entries: &[T], in_use: impl Fn(&T) -> bool, each: Each) -> Result<usize, Doubt> {
    entries.chunk_by(|one, next| in_use(one) == in_use(next)).try_fold(start, |start, run| {
        let end = start + run.len() * kernel_page();
        if in_use(&run[0]) { each(start..end).map(|()| end) } else { Ok(end) }
    })
}

fn by_entries(file: &File, mut part: Range<usize>, each: Each) -> Result<(), Doubt> {
    let page = kernel_page();
    let mut entries = [0; 1024];
    while !part.is_empty() {
        let count = entries.len().min(part.len() / page);
        if file.read_words(part.start / page * size_of::<usize>(), &mut entries[..count]) != count {
            return Err(Doubt::Unreadable);
        }
        let in_use = |entry: &usize| entry & (ENTRY_PRESENT | ENTRY_SWAPPED) != 0 && entry & ENTRY_FILE == 0;
        part.start = runs(part.start, &entries[..count], in_use, each)?;
    }
    Ok(())
}

fn in_core(mut part: Range<usize>, each: Each) -> Result<(), Doubt> {
    let page = kernel_page();
    let mut entries = [0u8; 4096];
    while !part.is_empty() {
        let count = entries.len().min(part.len() / page);
        // SAFETY: the kernel writes one byte for each of `count` pages.
        unsafe { syscall(__NR_mincore, [part.start, count * page, entries.as_mut_ptr() as usize]) }
            .map_err(|_| Doubt::Unreadable)?;
        part.start = runs(part.start, &entries[..count], |entry| entry & 1 != 0, each)?;
    }
    Ok(())
}
