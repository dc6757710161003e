//! The way into `/proc`, through descriptors that the program can neither see nor close.
#![allow(unsafe_code)]

use core::ffi::CStr;

use linux_raw_sys::general::__NR_close_range;
use rustix::fs::{CWD, readlinkat_raw};
use s2alloc_linux::process::process_id;
use s2alloc_linux::syscall::syscall;

use super::file::{File, number};
use super::task::{BareThread, task_id};
use crate::doubt::Doubt;

/// This thread's directory in `/proc`. That of the process goes blank once its first thread has ended.
///
/// It and the files that are opened through it mean nothing to another thread.
pub struct Proc<'job> {
    directory: File,
    _thread: BareThread<'job>,
}

impl<'job> Proc<'job> {
    /// Gives the thread an empty table of descriptors, and opens the directory there.
    pub fn open(thread: BareThread<'job>) -> Result<Self, Doubt> {
        const PATH: &CStr = c"/proc/thread-self";
        if !thread.has_own_descriptors {
            let all = [0, u32::MAX as usize, libc::CLOSE_RANGE_UNSHARE as usize];
            // SAFETY: only this thread's copies are closed. A bare thread uses none of the program's descriptors, and has
            // none of its own yet, since its one token is spent here.
            unsafe { syscall(__NR_close_range, all) }.map_err(|_| Doubt::NoThread)?;
        }

        // The thread IDs in another namespace's `/proc` would name strangers.
        let mut link = [0u8; 40];
        let len = readlinkat_raw(CWD, PATH, &mut link).map_err(|_| Doubt::NoProc)?;
        let ids = link[..len].split(|&byte| byte == b'/').filter_map(|part| number(part, 10));
        if !ids.eq([process_id(), task_id()]) {
            return Err(Doubt::NoProc);
        }

        let directory = File::open_at(CWD, PATH).ok_or(Doubt::NoProc)?;
        if let Some(copies) = thread.has_own_descriptors.then(|| directory.open(c"fd")).flatten() {
            // Before Linux 5.9. A copy that stayed open would keep a pipe's reader from its end of file.
            let _ = copies.entries(|name| {
                if let Some(copy) =
                    number(name, 10).filter(|copy| ![directory.number(), copies.number()].contains(copy))
                {
                    // SAFETY: the copy is open, and nothing on this thread uses it.
                    unsafe { rustix::io::close(copy as i32) };
                }
            });
        }
        Ok(Self { directory, _thread: thread })
    }

    /// Opens a file in the directory.
    pub fn file(&self, path: &CStr) -> Option<File> {
        self.directory.open(path)
    }
}
