//! The kernel and libc.

pub mod file;
pub mod mask;
pub mod once;
pub mod proc;
pub mod stack;
pub mod task;
pub mod wait;
pub mod workspace;
