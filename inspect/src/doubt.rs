//! The whole process, as a sweep must see it: its mappings, its memory and its threads.
//!
//! All of it is plain system calls. Nothing here locks, allocates or uses TLS once it is set up, so
//! it can run on a task that libc does not know, while every other thread is stopped.

mod caller;
mod file;
mod maps;
mod memory;
mod pagemap;
mod ptrace;
mod signal;
mod task;
mod threads;
mod tracker;
pub mod wait;

pub use caller::{Place, with_place};
pub use file::Proc;
pub use maps::{Area, Backing};
pub use memory::Memory;
pub use pagemap::{Pagemap, Wanted};
pub use signal::{drain, forget_threads};
pub use task::{Muted, Worker, process_id, task_id};
pub use threads::Threads;
pub use tracker::Tracker;

use super::atomic::{AtomicUsize, Relaxed};

/// Why a sweep cannot be sure that it has seen every pointer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Doubt {
    /// The marker could not be started.
    NoMarker,
    /// `/proc` is missing, or belongs to another PID namespace.
    NoProc,
    /// A thread did not stop.
    Unstoppable,
    /// Memory that may hold pointers could not be read.
    Unreadable,
    /// The process is ending.
    Cancelled,
}

/// The kernel's page size, which a test cannot make up. [`Threads::new`] makes the first call, since that uses `errno`.
pub fn kernel_page() -> usize {
    static SIZE: AtomicUsize = AtomicUsize::new(0);
    if SIZE.load(Relaxed) == 0 {
        SIZE.store(super::process::auxiliary(libc::AT_PAGESZ).max(4096), Relaxed);
    }
    SIZE.load(Relaxed)
}
