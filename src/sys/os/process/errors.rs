//! The ways to tell of trouble: `errno`, standard error and SIGABRT.

use core::ffi::c_int;

use rustix::fd::BorrowedFd;
use rustix::io::{Errno, write};

/// This thread's `errno`.
pub fn errno() -> c_int {
    // SAFETY: libc gives each thread an `errno`.
    unsafe { *libc::__errno_location() }
}

/// Sets this thread's `errno`.
pub fn set_errno(value: c_int) {
    // SAFETY: libc gives each thread an `errno`.
    unsafe { *libc::__errno_location() = value }
}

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
