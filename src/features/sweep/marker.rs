//! The marker's job: one round of marking, on a thread of its own.
//!
//! Where writes can be tracked, it marks all memory beside the program, then what was written
//! meanwhile, until that is little; and it stops the threads only for the rest. Elsewhere it stops
//! them for all of it. Either way, every word that exists during the stop has been seen.

use core::ops::Range;

use super::Quarry;
use super::gaps::Gaps;
use super::round::ROUND;
use super::scan::{Scanner, Tally};
use crate::sys::atomic::{AtomicUsize, Relaxed};
use crate::sys::meta;
use crate::sys::world::wait::{self, MILLISECOND};
use crate::sys::world::{Backing, Doubt, Memory, Pagemap, Proc, Threads, Tracker, Wanted};

/// Words are copied this many at a time: few system calls, and still within the CPU's cache.
const BUFFER_WORDS: usize = 8192;
/// The kernel copies with a string move, which on some CPUs is several times slower unless both sides are aligned alike.
const BUFFER_ALIGN: usize = 4096;
/// So few written bytes can be left for the stop.
const FEW: usize = 1 << 20;
/// With less memory than this, tracking ends at once. That takes a few milliseconds, and a gentle end costs more.
const SMALL: usize = 128 << 20;
/// How long to wait for a thread to come by and stop of its own accord.
const INVITATION: usize = 5 * MILLISECOND;

/// The longest that threads have been stopped, in nanoseconds.
pub static LONGEST_PAUSE: AtomicUsize = AtomicUsize::new(0);

/// The marker's orders and tools.
pub struct Marker {
    quarry: &'static dyn Quarry,
    /// Whether to find the dead stack first, at the cost of another stop. Otherwise the passes
    /// beside the program go by the last round's, and may keep a few blocks for one round more.
    pub exact: bool,
    /// Why the last round was incomplete.
    pub doubt: Doubt,
    threads: Threads,
    gaps: Gaps,
    buffer: &'static mut [usize],
}

fn first_stack(proc: &Proc) -> Result<Range<usize>, Doubt> {
    let mut stack = 0..0;
    proc.areas(false, |area| {
        if area.backing == Backing::Stack {
            stack = area.range.clone();
        }
        Ok(())
    })?;
    Ok(stack)
}

/// Marks beside the program for as long as that shortens the stop. The answer is the first pass's.
fn catch_up(scanner: &mut Scanner, gaps: &Gaps, tracker: &Tracker) -> Result<Tally, Doubt> {
    let all = scanner.beside(gaps, tracker, Wanted::AllToProtect)?;
    let mut last = all.bytes;
    while last > FEW {
        tracker.extend(scanner.proc)?;
        let written = scanner.beside(gaps, tracker, Wanted::WrittenToProtect)?.bytes;
        if written > last / 2 {
            break;
        }
        last = written;
    }
    Ok(all)
}

impl Marker {
    /// Sets memory aside.
    pub fn new(quarry: &'static dyn Quarry) -> Option<Self> {
        let (threads, gaps) = (Threads::new()?, Gaps::new()?);
        let room = meta::zeroed_slice::<usize>(BUFFER_WORDS + BUFFER_ALIGN / size_of::<usize>())?;
        let skip = room.as_ptr().addr().wrapping_neg() % BUFFER_ALIGN / size_of::<usize>();
        let buffer = &mut room[skip..][..BUFFER_WORDS];
        Some(Self { quarry, exact: false, doubt: Doubt::NoMarker, threads, gaps, buffer })
    }

    /// Marks, and closes the round.
    pub fn work(&mut self) {
        let (proc, mut tracker) = (Proc::open(), None);
        let scanned = proc.as_ref().map_err(|&doubt| doubt).and_then(|proc| self.mark(proc, &mut tracker));
        ROUND.close(scanned.inspect_err(|&doubt| self.doubt = doubt).ok().map(|tally| tally.work));
        // This takes a walk of the page tables, which nobody need wait for.
        if let (Ok(proc), Some(tracker)) = (&proc, tracker) {
            let heap = self.quarry.live() + self.quarry.waiting();
            tracker.finish(proc, scanned.is_ok_and(|tally| tally.bytes.max(heap) < SMALL));
        }
    }

    fn mark(&mut self, proc: &Proc, tracker: &mut Option<Tracker>) -> Result<Tally, Doubt> {
        let quarry = self.quarry;
        let (memory, pagemap, first_stack) = (&Memory::open(proc)?, &Pagemap::open(proc), first_stack(proc)?);
        let mut scanner = Scanner { quarry, proc, memory, pagemap, buffer: self.buffer };
        let mut stop = |gaps: &mut Gaps, registers: &dyn Fn(&[usize]), work: &mut dyn FnMut(&Gaps) -> _| {
            let start = wait::now();
            let outcome = self.threads.stopped(proc, &|id| ROUND.place_of(id), registers, &mut |places| {
                gaps.find(memory, &first_stack, places);
                work(gaps)
            });
            LONGEST_PAUSE.fetch_max(wait::now() - start, Relaxed);
            outcome
        };

        let (mut scanned, mut rest) = (Tally::default(), Wanted::All);
        *tracker = pagemap.can_scan().then(|| Tracker::start(proc, pagemap)).flatten();
        if let Some(tracker) = tracker {
            if self.exact {
                stop(&mut self.gaps, &|_| {}, &mut |_| Ok(()))?;
            } else if self.gaps.is_empty() {
                self.gaps.find(memory, &first_stack, core::iter::empty());
            }
            // A pass that failed may have left pages protected and unread.
            if let Ok(all) = catch_up(&mut scanner, &self.gaps, tracker) {
                (scanned, rest) = (all, Wanted::Unprotected);
            }
        }

        if ROUND.is_cancelled() {
            return Err(Doubt::Cancelled);
        }
        ROUND.call(INVITATION);
        stop(&mut self.gaps, &|words| quarry.mark(words), &mut |gaps| {
            scanner.stopped(gaps, rest).map(|tally| scanned = core::cmp::max_by_key(scanned, tally, |pass| pass.work))
        })?;
        Ok(scanned)
    }
}
