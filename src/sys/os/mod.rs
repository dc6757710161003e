//! The kernel and libc. System calls are direct: another preloaded library cannot wrap them, and `errno` is untouched.

pub mod entropy;
#[cfg(feature = "test-hooks")]
mod forced;
pub mod hooks;
pub mod memory;
pub mod process;

pub(super) use s2alloc_linux::{descriptor, syscall};
