//! Showing a visitor every word that the process holds.
//!
//! Where writes can be tracked, a scan reads all memory beside the program, then what was written meanwhile, until
//! that is little; and it stops the threads only for the rest. Otherwise it stops them for all of it. Either way,
//! every word that exists during the stop has been seen.

use core::ops::Range;

use s2alloc_linux::process::kernel_page;

use super::ended::thread_stack;
use super::gaps::{Gaps, dead_stack};
use super::maps::{Backing, areas};
use super::pagemap::{Pagemap, Wanted};
use super::pass::{Pass, RootFilter, ScanTally, WordVisitor};
use super::reader::MemoryReader;
use super::tracker::Tracker;
use crate::doubt::Doubt;
use crate::os::proc::Proc;
use crate::os::task::BareThread;
use crate::os::workspace;
use crate::threads::position::ThreadPosition;
use crate::threads::stopper::Stopper;

/// Words are copied this many at a time: few system calls, and still within the CPU's cache.
const BUFFER_WORDS: usize = 8192;
/// The address space that a scanner and its worker take, at most.
const FOOTPRINT: usize = 4 << 20;
/// So few written bytes can be left for the stop.
const FEW: usize = 1 << 20;

/// Tells, by its ID, where a thread stands that waits of its own accord and will go on waiting. It needs no stopping.
type Seated<'a> = &'a dyn Fn(usize) -> Option<ThreadPosition>;

/// Work that is done while the threads are stopped. Like a [`RootFilter`], it must take no lock.
type Follow<'a> = &'a mut dyn FnMut(&mut StoppedMemory);

/// The process's memory, while no other thread runs.
pub struct StoppedMemory<'a> {
    memory: &'a MemoryReader,
    buffer: &'a mut [usize],
}

impl StoppedMemory<'_> {
    /// Shows `visit` the whole words in `range`, but for pages that cannot be read.
    pub fn read(&mut self, mut range: Range<usize>, mut visit: impl FnMut(&[usize])) {
        while let count @ 1.. = self.buffer.len().min(range.len() / size_of::<usize>()) {
            let words = self.memory.read(range.start, &mut self.buffer[..count]);
            visit(words);
            let unread = kernel_page() - range.start % kernel_page();
            range.start = range.start.saturating_add(if words.is_empty() { unread } else { size_of_val(words) });
        }
    }
}

/// What is kept from one scan to the next. Its memory is never given back.
pub struct Scanner {
    stopper: Stopper,
    gaps: Gaps,
    /// It starts a page: the kernel copies with a string move, which on some CPUs is several times slower unless
    /// both sides are aligned alike.
    buffer: &'static mut [usize; BUFFER_WORDS],
}

/// One scan. [`Self::stop_and_read`] alone sees every word; the steps before it only shorten the stop.
pub struct Scan<'a, 'job> {
    scanner: &'a mut Scanner,
    roots: &'a dyn RootFilter,
    visitor: &'a dyn WordVisitor,
    memory: MemoryReader,
    pagemap: Pagemap,
    tracker: Option<Tracker>,
    first_stack: Range<usize>,
    /// Whether the stacks of threads that have ended are left out.
    spares_ended: bool,
    /// The pages that are left for the stop.
    rest: Wanted,
    proc: Proc<'job>,
}

impl Scanner {
    /// Sets memory aside.
    pub fn new() -> Option<Self> {
        // The first call uses TLS, which a bare thread must not.
        kernel_page();
        // No piece is ever unmapped, so each try that got only some would leave the program less.
        workspace::has_room(FOOTPRINT).then_some(())?;
        Some(Self { stopper: Stopper::new()?, gaps: Gaps::new()?, buffer: workspace::zeroed()? })
    }

    /// Begins a scan, which will show `visitor` the memory that `roots` lets through and the threads' registers.
    pub fn begin<'a, 'job>(
        &'a mut self,
        thread: BareThread<'job>,
        roots: &'a dyn RootFilter,
        visitor: &'a dyn WordVisitor,
    ) -> Result<Scan<'a, 'job>, Doubt> {
        let proc = Proc::open(thread)?;
        let (memory, pagemap) = (MemoryReader::new(proc.file(c"mem"))?, Pagemap::open(&proc));
        let mut first_stack = 0..0;
        areas(&proc, false, |area| {
            if area.backing == Backing::Stack {
                first_stack = area.range.clone();
            }
            Ok(())
        })?;
        Ok(Scan {
            scanner: self,
            roots,
            visitor,
            memory,
            pagemap,
            tracker: None,
            first_stack,
            spares_ended: false,
            rest: Wanted::All,
            proc,
        })
    }
}

impl Scan<'_, '_> {
    /// Leaves out the stacks of threads that have ended. That suits a search for leaks, which reads all during one stop.
    pub fn leave_out_ended_threads(&mut self) {
        self.spares_ended = true;
    }

    /// Starts to track writes, and tells whether the system allows that.
    pub fn track_writes(&mut self) -> bool {
        if self.tracker.is_none() && self.pagemap.can_scan() {
            self.tracker = Tracker::start(&self.proc, &self.pagemap);
        }
        self.tracker.is_some()
    }

    /// Stops the threads for a moment, to find their dead stack. Without this, [`Self::read_ahead`] goes by the last
    /// scan's, and may show words that are dead.
    pub fn find_dead_stack(&mut self, seated: Seated) -> Result<(), Doubt> {
        self.stop(seated, None, &mut |_| ()).map(drop)
    }

    /// Reads beside the program for as long as that shortens the stop, if writes are tracked. The answer is the
    /// first pass's.
    pub fn read_ahead(&mut self) -> Option<ScanTally> {
        let Self { roots, visitor, ref proc, ref memory, ref pagemap, .. } = *self;
        let (tracker, Scanner { gaps, buffer, .. }) = (self.tracker.as_ref()?, &mut *self.scanner);
        if gaps.is_empty() {
            gaps.set(|add| roots.exclusions(add));
        }
        // A pass that fails may leave pages protected and unread.
        self.rest = Wanted::All;
        let mut pass = Pass { roots, visitor, proc, memory, pagemap, buffer: *buffer };
        let all = pass.beside(gaps, tracker, Wanted::AllToProtect).ok()?;
        let mut last = all.bytes;
        while last > FEW {
            tracker.extend(proc).ok()?;
            let written = pass.beside(gaps, tracker, Wanted::WrittenToProtect).ok()?.bytes;
            if written > last / 2 {
                break;
            }
            last = written;
        }
        self.rest = Wanted::Unprotected;
        Some(all)
    }

    /// Stops the threads, and reads their registers and all that has not been read or has changed since.
    pub fn stop_and_read(&mut self, seated: Seated) -> Result<ScanTally, Doubt> {
        self.stop_and_follow(seated, &mut |_| ())
    }

    /// [`Self::stop_and_read`], after which `follow` may read more before the threads go on.
    pub fn stop_and_follow(&mut self, seated: Seated, follow: Follow) -> Result<ScanTally, Doubt> {
        self.stop(seated, Some(self.rest), follow)
    }

    /// Stops the threads, finds the gaps anew, and reads the `wanted` pages, if any.
    fn stop(&mut self, seated: Seated, wanted: Option<Wanted>, follow: Follow) -> Result<ScanTally, Doubt> {
        let Self { roots, visitor, ref proc, ref memory, ref pagemap, ref first_stack, spares_ended, .. } = *self;
        let Scanner { stopper, gaps, buffer } = &mut *self.scanner;
        let mut pass = Pass { roots, visitor, proc, memory, pagemap, buffer: *buffer };
        let mut tally = ScanTally::default();
        let registers = |words: &[usize]| {
            if wanted.is_some() {
                visitor.visit(words);
            }
        };
        stopper.stopped(proc, seated, &registers, &mut |threads| {
            gaps.set(|add| {
                roots.exclusions(add);
                threads.iter().filter_map(|thread| dead_stack(memory, first_stack, thread)).for_each(&mut *add);
                if spares_ended {
                    // A stack that is missed is only read.
                    let _ = areas(proc, false, |area| {
                        let is_ended =
                            |_: &_| !threads.iter().any(|(thread, _)| area.range.contains(&thread.control_block));
                        let is_roots = !roots.skips(area.range.start..area.range.start + kernel_page());
                        if let Some(stack) = is_roots.then(|| thread_stack(memory, area)).flatten().filter(is_ended) {
                            visitor.visit(&[stack.table]);
                            add(stack.left_over);
                        }
                        Ok(())
                    });
                }
            });
            if let Some(wanted) = wanted {
                tally = pass.stopped(gaps, wanted)?;
                follow(&mut StoppedMemory { memory, buffer: pass.buffer });
            }
            Ok(())
        })?;
        Ok(tally)
    }

    /// Ends the tracking of writes, which takes a walk of the page tables. Unless the process `is_small`, that is
    /// done in steps, so as not to stall its page faults as dropping the scan would.
    pub fn finish(self, is_small: bool) {
        if let Some(tracker) = self.tracker {
            tracker.finish(&self.proc, is_small);
        }
    }
}
