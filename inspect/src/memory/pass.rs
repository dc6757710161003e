//! One pass over memory, which shows its words to the heap.

use core::ops::Range;

use super::Quarry;
use super::gaps::Gaps;
use super::round::ROUND;
use crate::sys::world::{Area, Backing, Doubt, Memory, Pagemap, Proc, Tracker, Wanted, kernel_page};
use crate::sys::{LINE, prefetch};

/// Words are shown to the heap this many at a time, unless they are all zero, as freed memory is.
const PIECE: usize = 512;
/// Zeros count for this part of their size in the work of a pass. They are cheap; and counted in
/// full, a large quarantine would make for a larger one.
const ZERO_DISCOUNT: usize = 8;

/// How much a pass has read.
#[derive(Clone, Copy, Default)]
pub struct Tally {
    pub bytes: usize,
    /// The bytes, with zeros discounted.
    pub work: usize,
}

/// What a pass reads with.
pub struct Scanner<'a> {
    pub quarry: &'a dyn Quarry,
    pub proc: &'a Proc,
    pub memory: &'a Memory,
    pub pagemap: &'a Pagemap,
    pub buffer: &'a mut [usize],
}

/// The parts of `run` that are left without the pages that the heap knows to be free.
///
/// A page is asked about after it has been protected, so whatever is put there later counts as written.
fn occupied(quarry: &dyn Quarry, run: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    let page_end = move |at: usize| ((at / kernel_page() + 1) * kernel_page()).min(run.end);
    let pass_over = move |mut at: usize, vacant: bool| {
        while at < run.end && quarry.is_vacant(at..page_end(at)) == vacant {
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

impl Scanner<'_> {
    /// Protects and marks tracked pages while the program runs.
    ///
    /// It may miss any page, so long as it leaves none protected that it has not read since.
    pub fn beside(&mut self, gaps: &Gaps, tracker: &Tracker, wanted: Wanted) -> Result<Tally, Doubt> {
        self.pass(gaps, wanted, Some(tracker))
    }

    /// Marks while threads are stopped.
    pub fn stopped(&mut self, gaps: &Gaps, wanted: Wanted) -> Result<Tally, Doubt> {
        self.pass(gaps, wanted, None)
    }

    fn pass(&mut self, gaps: &Gaps, wanted: Wanted, beside: Option<&Tracker>) -> Result<Tally, Doubt> {
        let (page, pagemap) = (kernel_page(), self.pagemap);
        let mut tally = Tally::default();
        self.proc.areas(!pagemap.can_scan(), |area| {
            if area.backing == Backing::Foreign || (beside.is_some() && !area.backing.is_tracked()) {
                return Ok(());
            }
            for mut part in gaps.outside(area.range.clone()) {
                if beside.is_some() {
                    // What is dead in a page now may be live by the end.
                    part.start = part.start.next_multiple_of(page);
                }
                pagemap.list(area, part.start / page * page..part.end, wanted, &mut |run| {
                    let mut occupied = occupied(self.quarry, run.start.max(part.start)..run.end);
                    occupied.try_for_each(|run| self.mark(area, run, beside, &mut tally))
                })?;
            }
            Ok(())
        })?;
        Ok(tally)
    }

    fn mark(
        &mut self,
        area: &Area,
        mut run: Range<usize>,
        beside: Option<&Tracker>,
        tally: &mut Tally,
    ) -> Result<(), Doubt> {
        while !run.is_empty() {
            if ROUND.is_cancelled() {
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
                    self.quarry.mark(piece);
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
