//! An open file or socket.
#![allow(unsafe_code)]

use core::ffi::CStr;

use rustix::fd::{AsFd, BorrowedFd, IntoRawFd, OwnedFd, RawFd};
use rustix::fs::{CWD, Mode, OFlags, openat};

/// A descriptor that is closed by a direct system call. An `OwnedFd` is not: if any crate of the program turns
/// on rustix's `std`, dropping one goes through libc, which uses TLS, and in a debug build also calls `fcntl`.
pub struct Descriptor(RawFd);

impl Descriptor {
    /// Opens a file without waiting. One that it creates is for its owner only.
    pub fn open(path: &CStr, flags: OFlags) -> Option<Self> {
        let flags = flags | OFlags::CLOEXEC | OFlags::NOCTTY | OFlags::NONBLOCK;
        openat(CWD, path, flags, Mode::RUSR | Mode::WUSR).ok().map(Self::from)
    }

    /// The offset in the file at which the last write ended.
    pub fn position(&self) -> Option<usize> {
        rustix::fs::tell(self).ok().map(|offset| offset as usize)
    }
}

impl From<OwnedFd> for Descriptor {
    fn from(owned: OwnedFd) -> Self {
        Self(owned.into_raw_fd())
    }
}

impl AsFd for Descriptor {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: it is open until it is dropped.
        unsafe { BorrowedFd::borrow_raw(self.0) }
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        // SAFETY: it is our own, and is not used again.
        unsafe { rustix::io::close(self.0) }
    }
}
