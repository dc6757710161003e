//! The few calls into Linux and libc that s2alloc and `s2alloc-inspect` share. It may change in any release.
//!
//! Every profile runs this code, inside `malloc`. Nothing here allocates or locks.
//!
//! ```
//! use s2alloc_linux::process::{errno, keeping_errno, process_id, set_errno};
//!
//! set_errno(0);
//! keeping_errno(|| set_errno(22));
//! assert_eq!((errno(), process_id()), (0, std::process::id() as usize));
//! ```
#![no_std]
#![deny(unsafe_code)]

#[cfg(not(all(
    target_os = "linux",
    target_pointer_width = "64",
    target_endian = "little",
    any(target_arch = "x86_64", target_arch = "aarch64")
)))]
compile_error!("s2alloc supports only 64-bit Linux, on x86-64 and little-endian AArch64");

pub mod descriptor;
mod linker;
pub mod output;
pub mod process;
pub mod syscall;
