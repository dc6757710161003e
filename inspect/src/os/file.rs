//! Descriptors, and the way into `/proc`.

use core::ffi::{CStr, c_int};
use core::ptr::from_mut;

use super::{Doubt, process_id, task_id};
use crate::sys::syscall::{Outcome, syscall};

/// An open descriptor.
pub(super) struct File(pub usize);

impl File {
    fn open_at(directory: usize, path: &CStr) -> Option<Self> {
        let flags = (libc::O_RDONLY | libc::O_CLOEXEC) as usize;
        // SAFETY: the path is a C string.
        unsafe { syscall(libc::SYS_openat, [directory, path.as_ptr() as usize, flags]) }.ok().map(Self)
    }

    /// Opens a file in this directory.
    pub fn open(&self, path: &CStr) -> Option<Self> {
        Self::open_at(self.0, path)
    }

    pub fn read(&self, into: &mut [u8]) -> Outcome {
        // SAFETY: the kernel writes within `into`.
        unsafe { syscall(libc::SYS_read, [self.0, into.as_mut_ptr() as usize, into.len()]) }
    }

    /// Reads words from an offset in bytes, and tells how many.
    pub fn read_words(&self, offset: usize, into: &mut [usize]) -> usize {
        // SAFETY: the kernel writes within `into`, and any bytes make a word.
        let read =
            unsafe { syscall(libc::SYS_pread64, [self.0, into.as_mut_ptr() as usize, size_of_val(into), offset]) };
        read.unwrap_or(0) / size_of::<usize>()
    }

    /// # Safety
    /// The request takes a `T`, and is sound with this one.
    pub unsafe fn control<T>(&self, request: u32, argument: &mut T) -> Outcome {
        // SAFETY: the caller vouches for it.
        unsafe { syscall(libc::SYS_ioctl, [self.0, request as usize, from_mut(argument) as usize]) }
    }

    /// Calls `each` with the name of every entry in this directory.
    pub fn entries(&self, mut each: impl FnMut(&[u8])) -> Result<(), c_int> {
        const LENGTH_AT: usize = 16;
        const NAME_AT: usize = 19;
        let mut buffer = [0u8; 4096];
        // SAFETY: seeking touches no memory.
        unsafe { syscall(libc::SYS_lseek, [self.0, 0, libc::SEEK_SET as usize]) }?;
        loop {
            // SAFETY: the kernel writes within `buffer`.
            let len = unsafe { syscall(libc::SYS_getdents64, [self.0, buffer.as_mut_ptr() as usize, buffer.len()]) }?;
            if len == 0 {
                return Ok(());
            }
            let mut rest = &buffer[..len];
            while rest.len() > NAME_AT {
                each(CStr::from_bytes_until_nul(&rest[NAME_AT..]).map_or(&[], CStr::to_bytes));
                rest = &rest[usize::from(u16::from_ne_bytes([rest[LENGTH_AT], rest[LENGTH_AT + 1]]))..];
            }
        }
    }

    /// How many directories this one holds.
    pub fn subdirectories(&self) -> Outcome {
        // SAFETY: a `stat` is plain numbers, and the kernel writes one.
        unsafe {
            let mut status: libc::stat = core::mem::zeroed();
            syscall(libc::SYS_fstat, [self.0, from_mut(&mut status) as usize])?;
            Ok((status.st_nlink as usize).saturating_sub(2))
        }
    }
}

impl Drop for File {
    fn drop(&mut self) {
        // SAFETY: the descriptor is ours.
        let _ = unsafe { syscall(libc::SYS_close, [self.0]) };
    }
}

/// The number that `digits` spell.
pub(super) fn number(digits: &[u8], radix: u32) -> Option<usize> {
    let append = |sum: usize, &digit: &u8| {
        sum.checked_mul(radix as usize)?.checked_add(char::from(digit).to_digit(radix)? as usize)
    };
    digits.iter().try_fold(0, append).filter(|_| !digits.is_empty())
}

/// This thread's directory in `/proc`. That of the process goes blank once its first thread has ended.
pub struct Proc(pub(super) File);

impl Proc {
    /// Gives this thread an empty table of descriptors, which the program can neither see nor
    /// close, and opens the directory there. Only for a [`super::Worker`]'s thread.
    pub fn open() -> Result<Self, Doubt> {
        const PATH: &CStr = c"/proc/thread-self";
        // SAFETY: only this thread's copies of the descriptors are closed.
        let emptied =
            unsafe { syscall(libc::SYS_close_range, [0, u32::MAX as usize, libc::CLOSE_RANGE_UNSHARE as usize]) };
        if emptied.is_err() {
            // SAFETY: the call touches no memory.
            unsafe { syscall(libc::SYS_unshare, [libc::CLONE_FILES as usize]) }.map_err(|_| Doubt::NoMarker)?;
        }

        // The thread IDs in another namespace's `/proc` would name strangers.
        let mut link = [0u8; 40];
        let arguments = [libc::AT_FDCWD as usize, PATH.as_ptr() as usize, link.as_mut_ptr() as usize, link.len()];
        // SAFETY: the path is a C string, and the kernel writes within `link`.
        let len = unsafe { syscall(libc::SYS_readlinkat, arguments) }.map_err(|_| Doubt::NoProc)?;
        let ids = link[..len].split(|&byte| byte == b'/').filter_map(|part| number(part, 10));
        if !ids.eq([process_id(), task_id()]) {
            return Err(Doubt::NoProc);
        }

        let directory = File::open_at(libc::AT_FDCWD as usize, PATH).ok_or(Doubt::NoProc)?;
        if let Some(copies) = emptied.err().and_then(|_| directory.open(c"fd")) {
            // Before Linux 5.9. A copy that stayed open would keep a pipe's reader from its end of file.
            let _ = copies.entries(|name| {
                drop(number(name, 10).filter(|copy| ![directory.0, copies.0].contains(copy)).map(File));
            });
        }
        Ok(Self(directory))
    }
}
