//! One pass over memory, which shows its words to the heap.

use core::ops::Range;

use super::Quarry;
use super::gaps::Gaps;
use super::round::ROUND;
use crate::sys::world::{Area, Backing, Doubt, Memory, Pagemap, Proc, Tracker, Wanted, kernel_page};

/// What a pass reads with.
pub struct Scanner<'a> {
    pub quarry: &'a dyn Quarry,
    pub proc: &'a Proc,
    pub memory: &'a Memory,
    pub pagemap: &'a Pagemap,
    pub buffer: &'a mut [usize],
}

impl Scanner<'_> {
    /// Protects and marks tracked pages while the program runs. The answer is the bytes read.
    ///
    /// It may miss any page, so long as it leaves none protected that it has not read since.
    pub fn beside(&mut self, gaps: &Gaps, tracker: &Tracker, wanted: Wanted) -> Result<usize, Doubt> {
        self.pass(gaps, wanted, Some(tracker))
    }

    /// Marks while threads are stopped. The answer is the bytes read.
    pub fn stopped(&mut self, gaps: &Gaps, wanted: Wanted) -> Result<usize, Doubt> {
        self.pass(gaps, wanted, None)
    }

    fn pass(&mut self, gaps: &Gaps, wanted: Wanted, beside: Option<&Tracker>) -> Result<usize, Doubt> {
        let (page, pagemap) = (kernel_page(), self.pagemap);
        let mut total = 0;
        self.proc.areas(!pagemap.can_scan(), |area| {
            if area.backing == Backing::Foreign || (area.backing == Backing::Shared && beside.is_some()) {
                return Ok(());
            }
            for mut part in gaps.outside(area.range.clone()) {
                if beside.is_some() {
                    // What is dead in a page now may be live by the end.
                    part.start = part.start.next_multiple_of(page);
                }
                pagemap.list(area, part.start / page * page..part.end, wanted, &mut |run| {
                    total += run.len();
                    self.mark(area, run.start.max(part.start)..run.end, beside)
                })?;
            }
            Ok(())
        })?;
        Ok(total)
    }

    fn mark(&mut self, area: &Area, mut run: Range<usize>, beside: Option<&Tracker>) -> Result<(), Doubt> {
        while !run.is_empty() {
            if ROUND.is_cancelled() {
                return Err(Doubt::Cancelled);
            }
            let count = self.buffer.len().min(run.len() / size_of::<usize>());
            let words = self.memory.read(run.start, &mut self.buffer[..count]);
            self.quarry.mark(words);
            run.start += size_of_val(words);
            if words.is_empty() {
                let page = run.start / kernel_page() * kernel_page();
                run.start = page + kernel_page();
                match beside {
                    Some(tracker) => tracker.unprotect(page..run.start),
                    // A guard marker, or a page past the end of its file: the program cannot read it either.
                    None if area.readable => {}
                    None => return Err(Doubt::Unreadable),
                }
            }
        }
        Ok(())
    }
}
