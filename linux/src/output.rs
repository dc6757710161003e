//! Writing to a descriptor that does not block, whose reader may be a moment behind.
#![allow(unsafe_code)]

use core::ptr::from_mut;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use linux_raw_sys::general::__NR_ppoll;
use rustix::fd::{AsRawFd, BorrowedFd};
use rustix::io::{Errno, Result, write};

use crate::syscall::syscall;

/// One message waits at most so many times for so many nanoseconds: five seconds in all.
const WAITS: usize = 250;
const WAIT: u64 = 20_000_000;

/// Whether the last message to standard error, and the last to the log, waited in vain. A reader that has stopped then costs
/// later ones a single wait each.
static IS_STALLED: [AtomicBool; 2] = [const { AtomicBool::new(false) }; 2];

/// Makes an `attempt` to reach `file` until it no longer finds that full, or for a bounded time. It makes no call of its own
/// unless it has to wait.
pub fn patiently<R>(file: BorrowedFd, mut attempt: impl FnMut() -> Result<R>) -> Result<R> {
    let is_stalled = &IS_STALLED[usize::from(file.as_raw_fd() != libc::STDERR_FILENO)];
    let mut waits = if is_stalled.load(Relaxed) { 1 } else { WAITS };
    loop {
        match attempt() {
            Err(Errno::INTR) => {}
            Err(Errno::AGAIN) if waits != 0 && wait_for_room(file, waits) => waits -= 1,
            outcome => {
                is_stalled.store(matches!(outcome, Err(Errno::AGAIN)), Relaxed);
                return outcome;
            }
        }
    }
}

/// Answers whether the system let it wait.
fn wait_for_room(file: BorrowedFd, waits_left: usize) -> bool {
    // A socket that is not connected always seems to have room, so the later waits take their whole time.
    let fd = if waits_left == WAITS { file.as_raw_fd() } else { -1 };
    let (mut wanted, mut limit) = (libc::pollfd { fd, events: libc::POLLOUT, revents: 0 }, [0, WAIT]);
    // SAFETY: the kernel updates one `pollfd` and one `timespec`.
    let waited = unsafe { syscall(__NR_ppoll, [from_mut(&mut wanted) as usize, 1, from_mut(&mut limit) as usize]) };
    matches!(waited, Ok(_) | Err(Errno::INTR))
}

/// Writes `bytes`, in one `write` unless that is cut short.
pub fn write_all(file: BorrowedFd, mut bytes: &[u8]) -> Result<()> {
    patiently(file, || {
        while !bytes.is_empty() {
            let written @ 1.. = write(file, bytes)? else { return Err(Errno::IO) };
            bytes = bytes.get(written..).unwrap_or(&[]);
        }
        Ok(())
    })
}
