//! What threads share, and what each keeps to itself.

pub mod atomic;
pub mod local;
pub mod lock;
pub mod refs;
pub mod thread_cell;
