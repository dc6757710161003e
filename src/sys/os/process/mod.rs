//! What the allocator asks of the process that it lives in.

mod environment;
mod errors;
mod facts;
mod fork;
mod identity;
mod lineage;

pub(in crate::sys) use environment::auxiliary;
pub use environment::with_variable;
pub use errors::{abort, errno, set_errno, write_error};
pub use facts::facts;
pub use fork::{ForkHandler, ForkStep, at_fork};
pub use identity::{process_id, thread_id};
