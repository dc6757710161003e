//! Signals that the kernel sends to this process after a while.
#![allow(unsafe_code)]

use core::ffi::c_int;
use core::mem::offset_of;

use linux_raw_sys::general::{__NR_timer_create, __NR_timer_delete, __NR_timer_settime, CLOCK_MONOTONIC};
use s2alloc_linux::process::process_id;
use s2alloc_linux::syscall::syscall;

use super::signals::{bit, block, is_sandboxed};

/// Has `signal` sent after so many seconds and nanoseconds, and gives the timer's number.
pub(crate) fn send_later(signal: c_int, [seconds, nanoseconds]: [u64; 2]) -> Option<c_int> {
    let mut event = [0 as c_int; 16];
    event[offset_of!(libc::sigevent, sigev_signo) / size_of::<c_int>()] = signal;
    let (mut timer, once): (c_int, _) = (0, [0, 0, seconds, nanoseconds]);
    // SAFETY: the kernel reads a `sigevent` and an `itimerspec`, and writes the timer's number.
    unsafe {
        syscall(__NR_timer_create, [CLOCK_MONOTONIC as usize, event.as_ptr() as usize, &raw mut timer as usize])
            .ok()?;
        syscall(__NR_timer_settime, [timer as usize, 0, once.as_ptr() as usize]).ok()?;
    }
    Some(timer)
}

/// Ends the process unless it is dropped in time: by SIGABRT, and if that does not do it, by SIGKILL.
pub struct Deadline {
    timers: [Option<c_int>; 2],
    /// The child of a fork has no timers.
    process: usize,
}

impl Deadline {
    /// One that is so many seconds away. A process that is known to be in a sandbox gets none.
    pub fn after(seconds: u64) -> Option<Self> {
        (!is_sandboxed()).then_some(())?;
        // Within a handler of ours, SIGABRT is blocked.
        let is_heard = block(0).is_none_or(|mask| mask & bit(libc::SIGABRT) == 0);
        let abort = is_heard.then(|| send_later(libc::SIGABRT, [seconds, 0])).flatten();
        let kill = send_later(libc::SIGKILL, [if is_heard { 2 * seconds } else { seconds }, 0]);
        Some(Self { timers: [abort, kill], process: process_id() })
    }
}

impl Drop for Deadline {
    fn drop(&mut self) {
        for &timer in self.timers.iter().flatten().filter(|_| self.process == process_id()) {
            // SAFETY: the timer is ours, and the call touches no memory.
            let _ = unsafe { syscall(__NR_timer_delete, [timer as usize]) };
        }
    }
}
