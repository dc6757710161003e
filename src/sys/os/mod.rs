//! The kernel and libc. System calls are direct: another preloaded library cannot wrap them, and `errno` is untouched.

mod descriptor;
pub mod entropy;
pub mod hooks;
pub mod log;
pub mod memory;
pub mod process;
pub mod syscall;
