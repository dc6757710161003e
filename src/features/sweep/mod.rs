//! The sweep: finding which parked blocks the process still points to.
//!
//! The program's threads begin and end each sweep, inside their own calls, since that takes the
//! heap's locks. In between, a marker thread scans memory. It takes no lock, so it does not matter
//! where a thread is when it is stopped.
#![forbid(unsafe_code)]

mod backoff;
mod control;
mod marker;
mod pace;
mod parked;
mod round;
mod sieve;
mod target;

use s2alloc_inspect::{BareJobs, wait, with_position};

use backoff::Backoff;
use control::{CONTROL, HELD, NEXT_LOOK, SWEEPS};
pub use parked::{ParkedMemory, waiting};
use round::ROUND;
pub use target::SweepTarget;

use crate::sys::atomic::{AtomicUsize, Relaxed};

/// Other threads may take what a sweep frees and park it again, so a failed allocation gets up to this many.
const RESCUES: usize = 8;
/// A trim sweeps if the bytes parked are this part of those in use.
const WORTH_TIDYING: usize = 16;

/// What the sweeps so far have done.
#[derive(Clone, Copy, Default)]
pub struct SweepFigures {
    /// Sweeps completed.
    pub sweeps: usize,
    /// Bytes that the last sweep left parked, held by stale pointers.
    pub held: usize,
    /// The longest that threads were stopped.
    pub longest_pause_ns: usize,
}

/// Lets sweeps run their marker, whose calls to the [`SweepTarget`] `jobs` vouches for. Until then none completes.
pub fn start(jobs: BareJobs) {
    CONTROL.lock().jobs = Some(jobs);
    NEXT_LOOK.store(0, Relaxed);
}

/// Starts or ends a sweep if one is due, and waits for one at the hard cap. No lock of the heap may be held.
#[inline]
pub fn poll(target: &'static dyn SweepTarget) {
    if ROUND.is_calling() || target.freed() >= NEXT_LOOK.load(Relaxed) {
        with_position(move |position| control::look(target, position));
    }
}

/// Sweeps for an allocation of `size` bytes that has failed, and makes the `attempt` again; unless that has lately been in vain.
#[inline(always)]
pub fn rescue(target: &'static dyn SweepTarget, size: usize, attempt: impl Fn() -> Option<usize>) -> Option<usize> {
    static BACKOFF: Backoff = Backoff::new();
    let start = wait::now();
    if !BACKOFF.admits(size, target.freed(), start) {
        return None;
    }
    let mut outcome = None;
    // The frames from here down are not scanned. What earlier calls have left there may point to the very block needed.
    with_position(|position| {
        for _ in 0..RESCUES {
            let freed = target.freed();
            // Another thread's sweep may have just ended, and left nothing parked.
            let is_stuck = target.waiting() != 0 && !control::sweep_now(target, position);
            outcome = attempt();
            if outcome.is_some() || is_stuck || target.freed() == freed {
                break;
            }
        }
    });
    if outcome.is_none() {
        BACKOFF.note_vain(target.freed(), start..wait::now());
    }
    outcome
}

/// Sweeps before a trim, unless so little is parked that a program that trims often would only be slowed.
pub fn tidy(target: &'static dyn SweepTarget) {
    if target.waiting() > target.live() / WORTH_TIDYING {
        run(target);
    }
}

/// Zeroes the dead stack where the allocator's frames have been. Those of the next call have gaps, in which a freed
/// block's address would stay and be taken for a pointer.
#[inline(never)]
pub fn wipe_frames() {
    core::hint::black_box(&mut [0u8; 1024]);
}

/// Runs one whole sweep, and tells whether it completed.
#[inline]
pub fn run(target: &'static dyn SweepTarget) -> bool {
    let mut complete = false;
    with_position(|position| complete = control::sweep_now(target, position));
    complete
}

/// The counters behind [`SweepFigures`], in its order.
pub fn counters() -> [&'static AtomicUsize; 3] {
    [&SWEEPS, &HELD, &marker::LONGEST_PAUSE]
}

/// The figures so far.
pub fn figures() -> SweepFigures {
    let [sweeps, held, longest_pause_ns] = counters().map(|counter| counter.load(Relaxed));
    SweepFigures { sweeps, held, longest_pause_ns }
}

/// Keeps sweeps from starting or ending, before a fork. One that is marking goes on.
pub fn freeze() {
    CONTROL.freeze();
    CONTROL.try_lock().into_iter().for_each(|mut control| control.forking = true);
}

/// Undoes [`freeze`], after a fork.
pub fn thaw(in_child: bool) {
    CONTROL.try_lock().into_iter().for_each(|mut control| control.forked(in_child));
    CONTROL.thaw();
}

/// Ends sweeping for good, at exit or `dlclose`.
pub fn stop() {
    control::stop();
}
