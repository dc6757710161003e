//! The search for leaks: the sweep's scanner, with the heap itself left out of the roots.

mod marks;
pub mod meant;
mod totals;

use s2alloc_inspect::{BareJobs, BareThread, Doubt, Scanner, SignalMask, ThreadPosition, Worker};
use s2alloc_inspect::{identity, task_id, with_position};
use s2alloc_linux::process::has_one_thread;

use super::hooks::BlockHooks;
use super::trace;
use crate::report;
use crate::sys::atomic::{AtomicBool, Relaxed};
use crate::sys::{Lock, meta};
use marks::Marks;
use totals::Totals;

static JOBS: Lock<Option<BareJobs>> = Lock::new(None);
/// What the first search has made, for later ones. It is held throughout a search.
static TOOLS: Lock<Option<(Worker<Search>, Totals)>> = Lock::new(None);
/// Whether this is the child of a fork that left threads behind. What only their stacks point to is no leak.
static HAS_LOST_THREADS: AtomicBool = AtomicBool::new(false);

/// Lets the search run on a bare thread. `jobs` vouches for what [`Marks`] does there.
pub fn allow(jobs: BareJobs) {
    *JOBS.lock() = Some(jobs);
}

/// Why a search is made.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Moment {
    /// The process is exiting.
    Exit,
    /// It is ending at once, in a thread whose stack is live from this address up.
    Cut(usize),
    /// The program has asked, and wants to know whether any leak counts.
    Asked,
}

/// The orders and the tools of the thread that searches.
struct Search {
    marks: &'static Marks,
    scanner: Scanner,
    /// The thread that waits for it, and where that stands.
    waiter: (usize, ThreadPosition),
    outcome: Result<(), Doubt>,
}

impl Search {
    fn work(&mut self, thread: BareThread) {
        let (marks, (waiter, position)) = (self.marks, self.waiter);
        self.outcome = self.scanner.begin(thread, marks, marks).and_then(|mut scan| {
            if !HAS_LOST_THREADS.load(Relaxed) {
                scan.leave_out_ended_threads();
            }
            // The thread may be on a stack that is a block.
            marks.reach(&[position.stack]);
            scan.stop_and_follow(&|id| (id == waiter).then_some(position), &mut |memory| marks.classify(memory))
                .map(drop)
        });
    }
}

/// Reports the blocks that nothing points to, by stack, unless an earlier search has. Between `freeze` and `thaw`, no other
/// thread can add to the heap. Answers whether any are lost, unless it could not tell.
#[inline(never)]
pub fn report(hooks: &'static BlockHooks, moment: Moment, freeze: impl FnOnce(), thaw: impl FnOnce()) -> Option<bool> {
    let top = match moment {
        Moment::Cut(stack) => Some(stack),
        // Once `main` has returned, all that is on the stack below the arguments is left over, and would hide leaks.
        _ => identity::arguments().filter(|_| trace::is_below_main()),
    };
    let (mut outcome, signals, mut tools) = (Err(Doubt::NoThread), SignalMask::block_all_but_stop(), TOOLS.lock());
    freeze();
    with_position(|position| {
        outcome = search(hooks, &mut tools, ThreadPosition { stack: top.unwrap_or(position.stack), ..position });
    });
    thaw();
    let found = outcome.ok().zip(tools.as_mut()).map(|(marks, (_, totals))| totals.report(hooks, marks, moment));
    drop((tools, signals));
    if let Err(doubt) = outcome {
        report::note(hooks.heap.common.options, format_args!("leaks: {}, so none were looked for", doubt.reason()));
    }
    found
}

#[inline(never)]
fn search(
    hooks: &'static BlockHooks,
    tools: &mut Option<(Worker<Search>, Totals)>,
    position: ThreadPosition,
) -> Result<&'static Marks, Doubt> {
    // Cached pages have the pointers of the blocks that they came from.
    hooks.heap.large.supply.empty_page_cache();
    let make = || {
        let (marks, jobs) = (&*meta::place(Marks::new(hooks))?, (*JOBS.lock())?);
        let search = Search { marks, scanner: Scanner::new()?, waiter: (0, position), outcome: Err(Doubt::NoThread) };
        Some((Worker::new(jobs, c"s2alloc-leaks", search, Search::work)?, Totals::new()?))
    };
    *tools = tools.take().or_else(make);
    let (worker, _) = tools.as_mut().ok_or(Doubt::NoThread)?;
    let search = worker.join();
    (search.waiter, search.outcome) = ((task_id(), position), Err(Doubt::NoThread));
    search.marks.begin().ok_or(Doubt::NoThread)?;
    worker.start().then_some(()).ok_or(Doubt::NoThread)?;
    let search = worker.join();
    search.outcome.map(|()| search.marks)
}

/// Whether this is the child of a fork that left threads behind.
pub fn has_lost_threads() -> bool {
    HAS_LOST_THREADS.load(Relaxed)
}

/// Waits for any search to end, before a fork.
pub fn freeze() {
    TOOLS.freeze();
}

/// Undoes [`freeze`], after a fork.
pub fn thaw(in_child: bool) {
    HAS_LOST_THREADS.fetch_or(in_child && !has_one_thread(), Relaxed);
    TOOLS.thaw();
}
