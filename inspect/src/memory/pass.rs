//! One pass over memory, which shows its words to a visitor.
#![allow(unsafe_code)]

use core::ops::Range;

use s2alloc_linux::process::kernel_page;

use super::gaps::Gaps;
use super::maps::{Area, Backing, areas};
use super::pagemap::{Pagemap, Wanted};
use super::reader::MemoryReader;
use super::tracker::Tracker;
use crate::doubt::Doubt;
use crate::os::proc::Proc;

/// Words are shown this many at a time, unless they are all zero, as freed memory is.
const PIECE: usize = 512;
/// Zeros count for this part of their size in the work of a pass. They are cheap; and counted in
/// full, much parked memory would make for more.
const ZERO_DISCOUNT: usize = 8;
/// A cache line.
const LINE: usize = 64;

/// Chooses the memory that a scan reads. Dead stack, devices and this crate's own memory are always left out.
///
/// It is called while other threads are stopped anywhere, so it must take no lock.
pub trait RootFilter {
    /// Calls `exclude` with the ranges that never count, such as an allocator's metadata. They do not overlap, and
    /// their bounds are multiples of a page.
    fn exclusions(&self, exclude: &mut dyn FnMut(Range<usize>));
    /// Whether to pass over these bytes of one page. If writes are tracked, a later one brings the question back.
    fn skips(&self, bytes: Range<usize>) -> bool;
}

/// Is shown what a scan reads. Like a [`RootFilter`], it must take no lock.
pub trait WordVisitor {
    /// Sees copies of words from memory or registers. Some come more than once, and runs of zeros may not come.
    fn visit(&self, words: &[usize]);
    /// Whether the scan should end early, with [`Doubt::Cancelled`].
    fn is_cancelled(&self) -> bool;
}

/// How much a pass has read.
#[derive(Clone, Copy, Default)]
pub struct ScanTally {
    /// The bytes.
    pub bytes: usize,
    /// The bytes, with zeros discounted.
    pub work: usize,
}

/// What a pass reads with.
pub struct Pass<'a, 'job> {
    pub roots: &'a dyn RootFilter,
    pub visitor: &'a dyn WordVisitor,
    pub proc: &'a Proc<'job>,
    pub memory: &'a MemoryReader,
    pub pagemap: &'a Pagemap,
    pub buffer: &'a mut [usize],
}

/// Asks for the cache line at `address`. Any address will do: a prefetch never faults.
#[inline(always)]
fn prefetch(address: usize) {
    // SAFETY: a prefetch has no effect that a program can see.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        core::arch::x86_64::_mm_prefetch(address as *const i8, core::arch::x86_64::_MM_HINT_T0);
        #[cfg(target_arch = "aarch64")]
        core::arch::asm!("prfm pstl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
}

/// The parts of `run` that are left without the pages that the filter skips.
///
/// A page is asked about after it has been protected, so whatever is put there later counts as written.
fn occupied(roots: &dyn RootFilter, run: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    let page_end = move |at: usize| ((at / kernel_page() + 1) * kernel_page()).min(run.end);
    let pass_over = move |mut at: usize, skipped: bool| {
        while at < run.end && roots.skips(at..page_end(at)) == skipped {
            at = page_end(at);
        }
        at
    };
    let mut end = run.start;
    core::iter::from_fn(move || {
        let start = pass_over(end, true);
        (start < run.end).then(|| {
            end = pass_over(page_end(start), false);
            start..end
        })
    })
}

impl Pass<'_, '_> {
    /// Protects and reads tracked pages while the program runs.
    ///
    /// It may miss any page, so long as it leaves none protected that it has not read since.
    pub fn beside(&mut self, gaps: &Gaps, tracker: &Tracker, wanted: Wanted) -> Result<ScanTally, Doubt> {
        self.pass(gaps, wanted, Some(tracker))
    }

    /// Reads while threads are stopped.
    pub fn stopped(&mut self, gaps: &Gaps, wanted: Wanted) -> Result<ScanTally, Doubt> {
        self.pass(gaps, wanted, None)
    }

    fn pass(&mut self, gaps: &Gaps, wanted: Wanted, beside: Option<&Tracker>) -> Result<ScanTally, Doubt> {
        let (page, pagemap) = (kernel_page(), self.pagemap);
        let mut tally = ScanTally::default();
        areas(self.proc, !pagemap.can_scan(), |area| {
            if area.backing == Backing::Foreign || (beside.is_some() && !area.backing.is_tracked()) {
                return Ok(());
            }
            for mut part in gaps.outside(area.range.clone()) {
                if beside.is_some() {
                    // What is dead in a page now may be live by the end.
                    part.start = part.start.next_multiple_of(page);
                }
                pagemap.list(area, part.start / page * page..part.end, wanted, &mut |run| {
                    let mut occupied = occupied(self.roots, run.start.max(part.start)..run.end);
                    occupied.try_for_each(|run| self.read(area, run, beside, &mut tally))
                })?;
            }
            Ok(())
        })?;
        Ok(tally)
    }

    fn read(
        &mut self,
        area: &Area,
        mut run: Range<usize>,
        beside: Option<&Tracker>,
        tally: &mut ScanTally,
    ) -> Result<(), Doubt> {
        while !run.is_empty() {
            if self.visitor.is_cancelled() {
                return Err(Doubt::Cancelled);
            }
            let count = self.buffer.len().min(run.len() / size_of::<usize>());
            let words = self.memory.read(run.start, &mut self.buffer[..count]);
            let mut ahead = run.start + size_of_val(words)..run.end;
            for piece in words.chunks(PIECE) {
                // The next copy then finds its source in the CPU's cache.
                ahead.clone().step_by(LINE).take(size_of_val(piece) / LINE).for_each(prefetch);
                ahead.start += size_of_val(piece);
                if piece.chunks(32).all(|line| line.iter().fold(0, |all, word| all | word) == 0) {
                    tally.work += size_of_val(piece) / ZERO_DISCOUNT;
                } else {
                    tally.work += size_of_val(piece);
                    self.visitor.visit(piece);
                }
            }
            tally.bytes += size_of_val(words);
            run.start += size_of_val(words);
            if words.is_empty() {
                let page = run.start / kernel_page() * kernel_page();
                run.start = page + kernel_page();
                match beside {
                    Some(tracker) => _ = tracker.unprotect(page..run.start),
                    // A guard marker, or a page past the end of its file: the program cannot read it either.
                    None if area.readable => {}
                    None => return Err(Doubt::Unreadable),
                }
            }
        }
        Ok(())
    }
}
