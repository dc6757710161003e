//! The part of s2alloc that looks at its own process. Only `sweep=on`, `trace=on` and a plugin's destructor run it,
//! and it may change in any release.
//!
//! | To | Start at |
//! | --- | --- |
//! | Run a thread that libc does not know | [`Worker`] |
//! | Stop the other threads, and see every word of memory | [`Scanner`] |
//! | Walk up the running thread's stack | [`with_frame`] |
//! | See faulting accesses before the program does | [`FaultWatch`] |
//!
//! It runs inside `malloc` and in signal handlers, so it never allocates and leaves `errno` alone. It maps its own
//! working memory, which no scan reads.
#![no_std]

#[cfg(test)]
extern crate std;

// Imports point down this list.
mod fault;

mod unwind;

mod memory;

mod threads;

mod os;

mod doubt;

#[cfg(test)]
mod testing;

pub use doubt::Doubt;
pub use fault::{FaultWatch, observing_function};
pub use memory::pass::{RootFilter, ScanTally, WordVisitor};
pub use memory::scanner::{Scan, Scanner};
pub use os::mask::SignalMask;
pub use os::task::{BareJobs, BareThread, Worker, task_id};
pub use os::wait;
pub use threads::position::{ThreadPosition, with_position};
pub use threads::signal::{drain, forget_threads};
pub use unwind::dlclose::is_in_dlclose;
pub use unwind::frame::{Frame, LiveCode, UnwindRule, with_frame};
pub use unwind::image;
