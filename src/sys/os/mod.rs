//! The kernel and libc.

pub mod hooks;
pub mod log;
pub mod memory;
pub mod process;
pub mod syscall;
