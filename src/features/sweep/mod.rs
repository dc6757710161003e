//! The sweep: finding which quarantined blocks the process still points to.
//!
//! The program's threads begin and end each sweep, inside their own calls, since that takes the
//! heap's locks. In between, a marker thread scans memory. It takes no lock, so it does not matter
//! where a thread is when it is stopped.
#![forbid(unsafe_code)]

mod control;
mod gaps;
mod marker;
mod pace;
mod round;
mod scan;
mod sieve;

use core::fmt;
use core::ops::Range;

use control::{CONTROL, HELD, NEXT_LOOK, SWEEPS};
use round::ROUND;
pub use sieve::Sieve;

use crate::report::Call;
use crate::sys::atomic::Relaxed;
use crate::sys::world::with_place;

/// The heap, as a sweep sees it.
pub trait Quarry: Sync {
    /// Fixes the set of quarantined blocks that this sweep may free. Takes the heap's locks.
    fn begin(&self);
    /// Marks what these words point into or just past. It takes no lock, allocates nothing and
    /// uses no TLS, since it runs while threads are stopped, on a task that libc does not know.
    fn mark(&self, words: &[usize]);
    /// Whether these bytes of one page are known to be free memory, which holds no pointer. It is
    /// called as [`Self::mark`] is.
    fn is_vacant(&self, bytes: Range<usize>) -> bool;
    /// Frees the unmarked blocks if the marking was `complete`. Takes the heap's locks.
    fn end(&self, complete: bool, call: Call);
    /// The bytes in quarantine, those held by stale pointers included.
    fn waiting(&self) -> usize;
    /// Roughly the bytes in use.
    fn live(&self) -> usize;
    /// The bytes ever put in quarantine.
    fn freed(&self) -> usize;
    /// Sends one line to the user's log.
    fn warn(&self, line: fmt::Arguments);
}

/// What the sweeps so far have done.
#[derive(Clone, Copy, Default)]
pub struct Figures {
    /// Sweeps completed.
    pub sweeps: usize,
    /// Bytes that the last sweep left in quarantine, held by stale pointers.
    pub held: usize,
    /// The longest that threads were stopped.
    pub longest_pause_ns: usize,
}

/// Starts or ends a sweep if one is due, and waits for one at the hard cap. No lock of the heap may be held.
#[inline]
pub fn poll(quarry: &'static dyn Quarry) {
    if ROUND.is_calling() || quarry.freed() >= NEXT_LOOK.load(Relaxed) {
        with_place(move |place| control::look(quarry, place));
    }
}

/// Runs one whole sweep, and tells whether it completed.
#[inline]
pub fn run(quarry: &'static dyn Quarry) -> bool {
    let mut complete = false;
    with_place(|place| complete = control::sweep_now(quarry, place));
    complete
}

/// The figures so far.
pub fn figures() -> Figures {
    let longest_pause_ns = marker::LONGEST_PAUSE.load(Relaxed);
    Figures { sweeps: SWEEPS.load(Relaxed), held: HELD.load(Relaxed), longest_pause_ns }
}

/// Keeps sweeps from starting or ending, before a fork. One that is marking goes on.
pub fn freeze() {
    CONTROL.freeze();
    CONTROL.lock().forking = true;
}

/// Undoes [`freeze`], after a fork.
pub fn thaw(in_child: bool) {
    CONTROL.lock().forked(in_child);
    CONTROL.thaw();
}

/// Ends sweeping for good, at exit or `dlclose`.
pub fn stop() {
    control::stop();
}
