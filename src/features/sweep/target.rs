//! What a sweep needs of the heap.

use core::fmt;
use core::ops::Range;

use crate::report::Call;

/// The heap, as a sweep sees it.
///
/// The marker calls `mark`, `is_vacant`, `waiting` and `live`, so those must keep the promise of
/// [`s2alloc_inspect::BareJobs`].
pub trait SweepTarget: Sync {
    /// Fixes the set of parked blocks that this sweep may free. Takes the heap's locks.
    fn begin(&self);
    /// Marks what these words point into or just past. It takes no lock, allocates nothing and
    /// uses no TLS, since it runs while threads are stopped, on a task that libc does not know.
    fn mark(&self, words: &[usize]);
    /// Whether these bytes of one page are known to be free memory, which holds no pointer. It is
    /// called as [`Self::mark`] is.
    fn is_vacant(&self, bytes: Range<usize>) -> bool;
    /// Frees the unmarked blocks if the marking was `complete`. Takes the heap's locks.
    fn end(&self, complete: bool, call: Call);
    /// The bytes parked, those held by stale pointers included.
    fn waiting(&self) -> usize;
    /// Roughly the bytes in use.
    fn live(&self) -> usize;
    /// The bytes ever parked.
    fn freed(&self) -> usize;
    /// The threads that use the heap much.
    fn threads(&self) -> usize;
    /// Sends one line to the user's log.
    fn warn(&self, line: fmt::Arguments);
}
