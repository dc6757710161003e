//! The search for leaks at exit: the sweep's scanner, with the heap itself left out of the roots.

mod marks;

use s2alloc_inspect::{BareJobs, BareThread, Doubt, Scanner, SignalMask, ThreadPosition, Worker};
use s2alloc_inspect::{identity, task_id, with_position};

use super::hooks::BlockHooks;
use super::trace;
use crate::report::{self, Detail, Entry, Fault, Kind};
use crate::sys::{Lock, meta};
use marks::{Marks, State};

static JOBS: Lock<Option<BareJobs>> = Lock::new(None);

/// Lets the search run on a bare thread. `jobs` vouches for what [`Marks`] does there.
pub fn allow(jobs: BareJobs) {
    *JOBS.lock() = Some(jobs);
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
            // The thread may be on a stack that is a block.
            marks.reach(&[position.stack]);
            scan.stop_and_follow(&|id| (id == waiter).then_some(position), &mut |memory| marks.classify(memory))
                .map(drop)
        });
    }
}

/// Reports the blocks that nothing points to, by stack. Between `freeze` and `thaw`, no other thread can add to the heap.
#[inline(never)]
pub fn report(hooks: &'static BlockHooks, freeze: impl FnOnce(), thaw: impl FnOnce()) {
    let mut outcome = Err(Doubt::NoThread);
    // Once `main` has returned, all that is on the stack below the arguments is left over, and would hide leaks.
    let top = identity::arguments().filter(|_| trace::is_below_main());
    let signals = SignalMask::block_all_but_stop();
    freeze();
    with_position(|position| {
        outcome = search(hooks, ThreadPosition { stack: top.unwrap_or(position.stack), ..position });
    });
    thaw();
    drop(signals);
    if outcome.ok().and_then(|marks| sum_up(hooks, marks)).is_none() {
        let reason = outcome.err().map_or("there is no memory", Doubt::reason);
        report::note(hooks.heap.common.options, format_args!("leaks: {reason}, so none were looked for"));
    }
}

#[inline(never)]
fn search(hooks: &BlockHooks, position: ThreadPosition) -> Result<&'static Marks, Doubt> {
    // Cached pages have the pointers of the blocks that they came from.
    hooks.heap.large.supply.empty_page_cache();
    let make = || {
        let (marks, jobs) = (&*meta::place(Marks::new(hooks.heap)?)?, (*JOBS.lock())?);
        let search =
            Search { marks, scanner: Scanner::new()?, waiter: (task_id(), position), outcome: Err(Doubt::NoThread) };
        Worker::new(jobs, c"s2alloc-leaks", search, Search::work)
    };
    let mut worker = make().ok_or(Doubt::NoThread)?;
    worker.start().then_some(()).ok_or(Doubt::NoThread)?;
    let search = worker.join();
    search.outcome.map(|()| search.marks)
}

/// Sends a report for each stack and way of being lost, which names one of its blocks.
fn sum_up(hooks: &BlockHooks, marks: &Marks) -> Option<()> {
    let totals: &mut [[[usize; 2]; 2]] = meta::zeroed_slice(trace::PLACES + 1)?;
    let place = |location, state| {
        (hooks.stacks.of(location)[0].0 as usize % (trace::PLACES + 1), usize::from(state == State::Indirect))
    };
    for (location, block, state) in marks.lost() {
        let (stack, way) = place(location, state);
        let [blocks, bytes] = totals[stack][way];
        totals[stack][way] = [blocks + 1, bytes + block.size];
    }
    for (location, block, state) in marks.lost() {
        let (stack, way) = place(location, state);
        if let [blocks @ (1..), bytes] = core::mem::take(&mut totals[stack][way]) {
            let fault = Fault::new([Kind::Leak, Kind::IndirectLeak][way], block.address, Some(block));
            hooks.heap.common.report(fault.with(Detail::Lost { blocks, bytes }), Entry::Leaks.into());
        }
    }
    Some(())
}
