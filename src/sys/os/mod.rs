//! The kernel and libc.

pub mod hooks;
pub mod log;
pub mod process;
pub mod syscall;
