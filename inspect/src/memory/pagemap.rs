//! Which pages may hold something that the program wrote.
//!
//! `PAGEMAP_SCAN` (Linux 6.7) skips holes at no cost. Without it, `/proc/self/pagemap` is read entry
//! by entry, and a process that may not open that asks `mincore`.

use core::ops::Range;

use super::file::File;
use super::{Area, Backing, Doubt, Proc, kernel_page};

use crate::sys::syscall::{Outcome, syscall};

const PAGEMAP_SCAN: u32 = 0xc060_6610;
const PROTECT_MATCHING: usize = 1;

// The categories of `PAGEMAP_SCAN`.
const TRACKED: usize = 1 << 0;
const WRITTEN: usize = 1 << 1;
const FILE: usize = 1 << 2;
const PRESENT: usize = 1 << 3;
const SWAPPED: usize = 1 << 4;
const GUARD: usize = 1 << 8;

// The bits of an entry in `/proc/self/pagemap`.
const ENTRY_PRESENT: usize = 1 << 63;
const ENTRY_SWAPPED: usize = 1 << 62;
const ENTRY_FILE: usize = 1 << 61;

/// Pages are protected this many at a time, just before they are read: a write that came
/// in between would cost a second reading. It also bounds how long the kernel keeps `mmap` waiting.
const BATCH: usize = 512;

/// `struct pm_scan_arg`.
#[repr(C)]
#[derive(Clone, Copy, Default)]
struct Query {
    size: usize,
    flags: usize,
    start: usize,
    end: usize,
    walk_end: usize,
    runs: usize,
    capacity: usize,
    max_pages: usize,
    inverted: usize,
    all_of: usize,
    any_of: usize,
    reported: usize,
}

/// `struct page_region`.
#[repr(C)]
#[derive(Clone, Copy, Default)]
struct Run {
    start: usize,
    end: usize,
    categories: usize,
}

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
    unwanted: Option<usize>,
}

impl Pagemap {
    /// Finds the best way that is allowed.
    pub fn open(proc: &Proc) -> Self {
        let mut map = Self { file: proc.0.open(c"pagemap"), unwanted: None };
        let knows = |&all_of: &usize| map.ask(&mut Query { all_of, ..Query::default() }, &mut []).is_ok();
        map.unwanted = [GUARD, 0].into_iter().find(knows);
        map
    }

    /// Whether it skips holes and can tell written pages. If not, it needs detailed areas and lists all pages.
    pub fn can_scan(&self) -> bool {
        self.unwanted.is_some()
    }

    fn ask(&self, query: &mut Query, runs: &mut [Run]) -> Outcome {
        query.size = size_of::<Query>();
        (query.runs, query.capacity) = (if runs.is_empty() { 0 } else { runs.as_mut_ptr() as usize }, runs.len());
        // SAFETY: the kernel writes within `query` and `runs`. Protection changes no contents.
        unsafe { self.file.as_ref().ok_or(libc::ENOENT)?.control(PAGEMAP_SCAN, query) }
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

    fn scan(&self, part: Range<usize>, wanted: Wanted, unwanted: usize, each: Each) -> Result<(), Doubt> {
        const IN_USE: usize = PRESENT | SWAPPED;
        let all = Query { inverted: unwanted, all_of: unwanted, any_of: IN_USE, reported: IN_USE, ..Query::default() };
        let protect = Query { flags: PROTECT_MATCHING, max_pages: BATCH, ..all };
        let mut query = match wanted {
            Wanted::All => all,
            Wanted::AllToProtect => protect,
            Wanted::WrittenToProtect => Query { all_of: unwanted | WRITTEN, ..protect },
            Wanted::Unprotected => Query { inverted: unwanted | TRACKED, any_of: WRITTEN | TRACKED, ..all },
            Wanted::Protected => Query { inverted: unwanted | WRITTEN, all_of: unwanted | WRITTEN | TRACKED, ..all },
        };
        (query.start, query.end) = (part.start, part.end);
        let mut runs = [Run::default(); 64];
        while query.start < query.end {
            let count = self.ask(&mut query, &mut runs).map_err(|_| Doubt::Unreadable)?;
            for run in runs.iter().take(count).filter(|run| run.categories != 0) {
                each(run.start..run.end)?;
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
        unsafe { syscall(libc::SYS_mincore, [part.start, count * page, entries.as_mut_ptr() as usize]) }
            .map_err(|_| Doubt::Unreadable)?;
        part.start = runs(part.start, &entries[..count], |entry| entry & 1 != 0, each)?;
    }
    Ok(())
}
