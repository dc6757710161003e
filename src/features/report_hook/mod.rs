//! The program's own hook for reports.
//!
//! A fault is found and logged while the heap's locks are held, and a hook may allocate. So the report waits here until its
//! thread holds no lock, which is also when an abort comes.

mod fields;
#[cfg(feature = "symbols")]
mod lines;

use arrayvec::{ArrayString, ArrayVec};
use s2alloc_inspect::{Deadline, hook, identity};
use s2alloc_linux::process::keeping_errno;

pub use fields::Report;

use super::trace::{self, FaultStacks};
use crate::report::{Fault, Occasion, Sent};
use crate::sys::atomic::{Acquire, AtomicUsize, Relaxed, Release};
use crate::sys::{Link, Lock, meta, process};

/// The reports that can wait at once, over all threads.
const PLACES: usize = 72;
/// So many of those are only for fatal reports.
const RESERVED: usize = 8;
const FRAMES: usize = 64;
/// The seconds that a hook has, if the process is to end after it.
const PATIENCE: u64 = 10;
/// The owner of a place whose thread was lost in a fork.
const LOST: usize = usize::MAX;
/// That of one which any thread may take.
const ANYONE: usize = usize::MAX - 1;

/// A report on its way to the hook.
pub struct Waiting {
    fault: Fault,
    thread: usize,
    #[cfg_attr(not(feature = "symbols"), allow(dead_code))]
    is_access: bool,
    is_fatal: bool,
    message: ArrayString<320>,
    address: Option<usize>,
    signature: u64,
    count: u64,
    stacks: FaultStacks,
}

/// Only its owner takes its lock, and holds that while the hook runs.
struct Place {
    owner: AtomicUsize,
    waiting: Lock<Option<Waiting>>,
}

/// There are none until something wants reports.
static QUEUE: Link<&'static [Place]> = Link::new();
/// How many reports wait.
static WAITING: AtomicUsize = AtomicUsize::new(0);

/// Makes room for reports to wait.
pub fn open() -> bool {
    let make = || Some(&*meta::fill(PLACES, |_| Place { owner: AtomicUsize::new(0), waiting: Lock::new(None) })?);
    super::side_table::follow_or_make(&QUEUE, make).is_some()
}

/// Runs at the start.
pub fn prepare() {
    #[cfg(feature = "symbols")]
    lines::prepare();
}

/// Lets go of the queue, which lies in metadata that is about to be unmapped.
pub fn abandon() {
    QUEUE.set(None);
}

fn places() -> &'static [Place] {
    QUEUE.get().map_or(&[], |places| places)
}

fn own_places() -> impl Iterator<Item = &'static Place> {
    places().iter().filter(|place| place.owner.load(Relaxed) == process::thread_id())
}

/// Whether this thread is running the hook.
pub fn is_in_hook() -> bool {
    own_places().any(|place| place.waiting.try_lock().is_none())
}

/// Keeps a report that has been logged, and answers whether it did. That of a fault in the hook itself is not kept.
pub fn keep(fault: &Fault, sent: Sent, stacks: &FaultStacks, is_fatal: bool) -> bool {
    let claim = |place: &&Place| place.owner.compare_exchange(0, process::thread_id(), Acquire, Relaxed).is_ok();
    let mut usable = places().iter().skip(if is_fatal { 0 } else { RESERVED });
    let Some(place) = (!is_in_hook()).then(|| usable.find(claim)).flatten() else { return false };
    let Some(mut waiting) = place.waiting.try_lock() else { return false };
    let Sent { message, address, signature, count, is_access } = sent;
    let message = str::from_utf8(message).ok().and_then(|text| ArrayString::from(text).ok()).unwrap_or_default();
    let (fault, thread, stacks) = (*fault, identity::thread(), stacks.clone());
    *waiting = Some(Waiting { fault, thread, is_access, is_fatal, message, address, signature, count, stacks });
    WAITING.fetch_add(1, Relaxed);
    true
}

/// Leaves this thread's reports to whichever thread comes by first. This one is in a signal handler, and may not call the
/// allocator again for a long time.
pub fn leave_to_anyone() {
    if !is_in_hook() {
        own_places().for_each(|place| place.owner.store(ANYONE, Release));
    }
}

/// Whether any thread has a report waiting.
#[inline(always)]
pub fn is_due() -> bool {
    WAITING.load(Relaxed) != 0
}

/// Runs the hook on the reports that wait for this thread, and answers whether any was fatal. All are if the process `is_ending`.
///
/// The thread holds none of the heap's locks, unless a signal has interrupted it.
#[cold]
#[inline(never)]
pub fn deliver(is_ending: bool) -> bool {
    if is_in_hook() {
        return false;
    }
    let (me, mut any_fatal) = (process::thread_id(), false);
    for place in places() {
        let owner = place.owner.load(Relaxed);
        let is_own =
            owner == me || owner == ANYONE && place.owner.compare_exchange(ANYONE, me, Acquire, Relaxed).is_ok();
        let Some(mut held) = is_own.then(|| place.waiting.try_lock()).flatten() else { continue };
        if let Some(waiting) = &mut *held {
            WAITING.fetch_sub(1, Relaxed);
            waiting.is_fatal |= is_ending;
            any_fatal |= waiting.is_fatal;
            keeping_errno(|| trace::in_hook(&mut || run(waiting)));
        }
        *held = None;
        drop(held);
        place.owner.store(0, Release);
    }
    any_fatal
}

fn run(waiting: &Waiting) {
    // The program may have called the allocator with a lock held that the hook wants.
    let deadline = waiting.is_fatal.then(|| Deadline::after(PATIENCE));
    hook::call(waiting);
    drop(deadline);
    #[cfg(feature = "symbols")]
    lines::print(waiting);
}

impl Waiting {
    /// Lends `hook` the report's fields.
    pub fn show(&self, hook: impl FnOnce(&Report)) {
        let [allocated, freed, noticed]: [ArrayVec<usize, FRAMES>; 3] =
            [Occasion::Allocated, Occasion::Freed, Occasion::Noticed]
                .map(|occasion| self.stacks.sites(occasion).map(|site| site.pc()).take(FRAMES).collect());
        hook(&Report {
            kind: self.fault.kind.name(),
            message: &self.message,
            address: self.address,
            size: self.fault.block.map(|block| block.size),
            signature: self.signature,
            count: self.count,
            is_fatal: self.is_fatal,
            thread: self.thread,
            allocated: &allocated,
            freed: &freed,
            noticed: &noticed,
        });
    }
}

/// In the child of a fork, a new thread may get the ID of one that had a report waiting.
pub fn forget_other_threads() {
    let others = places().iter().filter(|place| ![0, process::thread_id()].contains(&place.owner.load(Relaxed)));
    others.for_each(|place| place.owner.store(LOST, Relaxed));
    WAITING.store(own_places().filter(|place| place.waiting.try_lock().is_some()).count(), Relaxed);
}
