//! The kernel and libc.

pub mod file;
pub mod mask;
pub mod once;
pub mod proc;
pub mod process;
pub mod stack;
pub mod syscall;
pub mod task;
pub mod wait;
pub mod workspace;
