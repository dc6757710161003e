//! The sweep: finding which quarantined blocks the process still points to.
#![forbid(unsafe_code)]

use core::fmt;

use crate::report::Call;

/// The heap, as a sweep sees it.
pub trait Quarry: Sync {
    /// Fixes the set of quarantined blocks that this sweep may free. Takes the heap's locks.
    fn begin(&self);
    /// Marks what these words point into or just past. It takes no lock, allocates nothing and
    /// uses no TLS, since it runs while threads are stopped, on a task that libc does not know.
    fn mark(&self, words: &[usize]);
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

/// Starts or ends a sweep if one is due. No lock of the heap may be held.
pub fn poll(_: &'static dyn Quarry) {}

/// Runs one whole sweep, and tells whether it completed.
pub fn run(_: &'static dyn Quarry) -> bool {
    false
}

/// The figures so far.
pub fn figures() -> Figures {
    Figures::default()
}

/// Keeps sweeps from starting or ending, before a fork.
pub fn freeze() {}

/// Undoes [`freeze`], after a fork.
pub fn thaw(_in_child: bool) {}

/// Ends sweeping for good, at exit or `dlclose`.
pub fn stop() {}
