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

use super::trace::FaultStacks;
use crate::report::{Fault, Occasion, Sent};
use crate::sys::atomic::{Acquire, AtomicUsize, Relaxed, Release};
use crate::sys::{Link, Lock, meta, process};

/// The reports that can wait at once, over all threads.
const PLACES: usize = 64;
const FRAMES: usize = 64;
/// The seconds that a hook has, if the process is to end after it.
const PATIENCE: u64 = 10;
/// The owner of a place whose thread was lost in a fork.
const LOST: usize = usize::MAX;

/// A report on its way to the hook.
pub struct Waiting {
    fault: Fault,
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

fn is_in_hook() -> bool {
    own_places().any(|place| place.waiting.try_lock().is_none())
}

/// Keeps a report that has been logged, unless it is of a fault in the hook itself.
pub fn keep(fault: &Fault, sent: Sent, stacks: &FaultStacks, is_fatal: bool) {
    let claim = |place: &&Place| place.owner.compare_exchange(0, process::thread_id(), Acquire, Relaxed).is_ok();
    let Some(place) = (!is_in_hook()).then(|| places().iter().find(claim)).flatten() else { return };
    let Sent { message, address, signature, count, is_access } = sent;
    let message = str::from_utf8(message).ok().and_then(|text| ArrayString::from(text).ok()).unwrap_or_default();
    if let Some(mut waiting) = place.waiting.try_lock() {
        *waiting = Some(Waiting {
            fault: *fault,
            is_access,
            is_fatal,
            message,
            address,
            signature,
            count,
            stacks: stacks.clone(),
        });
        WAITING.fetch_add(1, Relaxed);
    }
}

/// Whether any thread has a report waiting.
#[inline(always)]
pub fn is_due() -> bool {
    WAITING.load(Relaxed) != 0
}

/// Runs the hook on this thread's reports. The thread holds none of the heap's locks, unless a signal has interrupted it.
#[cold]
#[inline(never)]
pub fn deliver() {
    if is_in_hook() {
        return;
    }
    for place in own_places() {
        let Some(mut held) = place.waiting.try_lock() else { continue };
        if let Some(waiting) = &*held {
            WAITING.fetch_sub(1, Relaxed);
            keeping_errno(|| run(waiting));
        }
        *held = None;
        drop(held);
        place.owner.store(0, Release);
    }
}

#[inline(never)]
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
            thread: identity::thread(),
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
