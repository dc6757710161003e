//! What the allocator asks of the process that it lives in.

mod callbacks;
mod environment;
mod errors;
mod facts;
mod fork;
mod identity;
mod lineage;
mod lone_fork;

pub use callbacks::{ForkHandler, ForkStep, as_callback, close_callbacks, is_closing};
pub use environment::with_variable;
pub use errors::{abort, write_error};
pub use facts::facts;
pub use fork::at_fork;
pub use identity::thread_id;
pub use lone_fork::{finds_locks_free, forget_lone_fork, has_interrupted, note_interruption};
pub(in crate::sys) use s2alloc_linux::process::auxiliary;
pub use s2alloc_linux::process::{errno, process_id, set_errno};
