//! The kernel and libc.

pub mod file;
pub mod mask;
pub mod once;
pub mod path;
pub mod proc;
pub mod signals;
pub mod stack;
pub mod task;
pub mod timer;
pub mod wait;
pub mod workspace;
