//! The ways to tell of trouble: standard error and SIGABRT.
#![allow(unsafe_code)]

use rustix::fd::BorrowedFd;
use rustix::io::{Errno, write};

/// Writes to standard error, in one `write` unless that is cut short.
pub fn write_error(mut bytes: &[u8]) {
    // SAFETY: anyone may write to this descriptor. If it is closed, the write fails.
    let stderr = unsafe { BorrowedFd::borrow_raw(libc::STDERR_FILENO) };
    while !bytes.is_empty() {
        match write(stderr, bytes) {
            Ok(written @ 1..) => bytes = bytes.get(written..).unwrap_or(&[]),
            Err(Errno::INTR) => {}
            _ => return,
        }
    }
}

/// Raises SIGABRT.
pub fn abort() -> ! {
    // SAFETY: `abort` has no precondition.
    unsafe { libc::abort() }
}
