//! The part of s2alloc that looks at its own process. By default only [`image`] and [`identity`] run, once at
//! the start, and a plugin's destructor; and the unwinder, for a report. It may change in any release.
//!
//! | To | Start at |
//! | --- | --- |
//! | Run a thread that libc does not know | [`Worker`] |
//! | Stop the other threads, and see every word of memory | [`Scanner`] |
//! | Walk up the running thread's stack | [`with_frame`] |
//! | Find the loaded files and their symbols | [`image`] |
//! | See faulting accesses and crashes before the program does | [`FaultWatch`] |
//! | Learn which instructions touch a few bytes | [`Watchpoint`] |
//! | Share state with code from `s2alloc cc` | [`compiled`] |
//! | Say who is running | [`identity`] |
//! | Get a report out of a process in trouble | [`outlet`], [`after_destructors`] |
//! | Keep the program's hook for reports | [`hook`], [`Deadline`] |
//! | Start a program as the command itself was started | [`hand_on_inheritance`] |
//!
//! It runs inside `malloc` and in signal handlers, so it never allocates and leaves `errno` alone. It maps its own
//! working memory, which no scan reads.
//!
//! ```
//! use s2alloc_inspect::image;
//!
//! // Lists the files that are loaded, until it has found the one that holds this code.
//! let (own, mut build_id) = (image::prepare as fn() as usize, None);
//! image::each(&mut |file| {
//!     build_id = file.holds(own).then(|| file.build_id().map(<[u8]>::to_vec));
//!     build_id.is_some()
//! });
//! assert!(build_id.is_some());
//! ```
#![no_std]
#![deny(unsafe_code)]

#[cfg(test)]
extern crate std;

// Imports point down this list.
pub mod inheritance;

pub mod hook;

pub mod outlet;

mod exit;

mod debugger;

mod fault;

mod watchpoint;

pub mod compiled;

pub mod identity;

mod unwind;

pub mod image;

mod memory;

mod threads;

mod os;

mod doubt;

#[cfg(test)]
mod testing;

pub use debugger::stop_in_debugger;
pub use doubt::Doubt;
pub use exit::after_destructors;
pub use fault::{FaultWatch, LastWord, Observer, Scope, Trap, Verdict, observing_function};
pub use memory::pass::{RootFilter, ScanTally, WordVisitor};
pub use memory::scanner::{Scan, Scanner, StoppedMemory};
pub use os::mask::SignalMask;
pub use os::task::{BareJobs, BareThread, Worker, task_id};
pub use os::timer::Deadline;
pub use os::workspace::unmap_workspace;
pub use os::{signals, wait};
pub use threads::position::{ThreadPosition, with_position};
pub use threads::signal::{drain, forget_threads};
pub use unwind::dlclose::is_in_dlclose;
pub use unwind::frame::{Frame, LiveCode, UnwindRule, with_frame};
pub use unwind::stack::is_readable;
pub use watchpoint::Watchpoint;
