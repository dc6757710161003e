//! The ways to tell of trouble: standard error and SIGABRT.
#![allow(unsafe_code)]

use rustix::fd::BorrowedFd;
use s2alloc_linux::output::write_all;

/// Writes to standard error, in one `write` unless that is cut short.
pub fn write_error(bytes: &[u8]) {
    // SAFETY: anyone may write to this descriptor. If it is closed, the write fails.
    let stderr = unsafe { BorrowedFd::borrow_raw(libc::STDERR_FILENO) };
    let _ = write_all(stderr, bytes);
}

/// Raises SIGABRT.
pub fn abort() -> ! {
    // SAFETY: `abort` has no precondition.
    unsafe { libc::abort() }
}
