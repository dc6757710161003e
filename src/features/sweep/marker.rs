//! The marker's job: one round of marking, on a thread of its own.

use core::ops::Range;

use s2alloc_inspect::wait::{self, MILLISECOND};
use s2alloc_inspect::{BareThread, Doubt, RootFilter, Scan, ScanTally, Scanner, WordVisitor};

use super::round::ROUND;
use super::target::SweepTarget;
use crate::sys::atomic::{AtomicUsize, Relaxed};
use crate::sys::hooks::Hook;
use crate::sys::meta;

/// With less memory than this, tracking ends at once. That takes a few milliseconds, and a gentle end costs more.
const SMALL: usize = 128 << 20;
/// How long to wait for a thread to come by and stop of its own accord.
const INVITATION: usize = 5 * MILLISECOND;

/// The longest that threads have been stopped, in nanoseconds.
pub static LONGEST_PAUSE: AtomicUsize = AtomicUsize::new(0);

/// The heap's part in a scan: all memory is a root but its metadata and its free slots, and every word marks.
struct HeapScan(&'static dyn SweepTarget);

impl RootFilter for HeapScan {
    fn exclusions(&self, exclude: &mut dyn FnMut(Range<usize>)) {
        meta::chunks().for_each(exclude);
    }

    fn skips(&self, bytes: Range<usize>) -> bool {
        self.0.is_vacant(bytes)
    }
}

impl WordVisitor for HeapScan {
    fn visit(&self, words: &[usize]) {
        self.0.mark(words);
    }

    fn is_cancelled(&self) -> bool {
        ROUND.is_cancelled()
    }
}

/// How a round reads memory. Where writes cannot be tracked, every round is [`Self::Stopped`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Manner {
    /// All of it while the threads are stopped, which takes the least work.
    Stopped,
    /// Most of it beside the program. This goes by the last round's dead stack, and may keep a few blocks for one
    /// round more.
    Beside,
    /// Likewise, but it first finds the dead stack, at the cost of another stop.
    Exact,
}

/// The marker's orders and tools.
pub struct Marker {
    target: &'static dyn SweepTarget,
    /// How the next round is to read.
    pub manner: Manner,
    /// Why the last round was incomplete.
    pub doubt: Doubt,
    scanner: Scanner,
}

impl Marker {
    /// Sets memory aside.
    pub fn new(target: &'static dyn SweepTarget) -> Option<Self> {
        Some(Self { target, manner: Manner::Beside, doubt: Doubt::NoThread, scanner: Scanner::new()? })
    }

    /// Marks, and closes the round.
    pub fn work(&mut self, thread: BareThread) {
        let heap_scan = HeapScan(self.target);
        let mut scan = self.scanner.begin(thread, &heap_scan, &heap_scan);
        let scanned = scan.as_mut().map_err(|doubt| *doubt).and_then(|scan| mark(scan, self.manner));
        ROUND.close(scanned.inspect_err(|&doubt| self.doubt = doubt).ok().map(|tally| tally.work));
        // This takes a walk of the page tables, which nobody need wait for.
        if let Ok(scan) = scan {
            let heap = self.target.live() + self.target.waiting();
            scan.finish(scanned.is_ok_and(|tally| tally.bytes.max(heap) < SMALL));
        }
    }
}

/// Marks all memory. The answer is that of the pass that took the most work.
fn mark(scan: &mut Scan, manner: Manner) -> Result<ScanTally, Doubt> {
    let seated = |id| ROUND.position_of(id);
    let tracks = manner != Manner::Stopped && !Hook::NoWriteTracking.is_set() && scan.track_writes();
    if tracks && manner == Manner::Exact {
        timed(|| scan.find_dead_stack(&seated))?;
    }
    let ahead = scan.read_ahead().unwrap_or_default();
    if ROUND.is_cancelled() {
        return Err(Doubt::Cancelled);
    }
    ROUND.call(INVITATION);
    let rest = timed(|| scan.stop_and_read(&seated))?;
    Ok(core::cmp::max_by_key(ahead, rest, |pass| pass.work))
}

/// Counts `stop` as a pause.
fn timed<R>(stop: impl FnOnce() -> R) -> R {
    let start = wait::now();
    let outcome = stop();
    LONGEST_PAUSE.fetch_max(wait::now() - start, Relaxed);
    outcome
}
