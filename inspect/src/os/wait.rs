//! Telling the time, and waiting.
#![allow(unsafe_code)]

use core::sync::atomic::{AtomicU32, Ordering::Acquire};

use linux_raw_sys::general::{__NR_clock_gettime, CLOCK_MONOTONIC};
use rustix::thread::futex::{self, Flags, Timespec};
use s2alloc_linux::syscall::syscall;

/// Nanoseconds in a millisecond.
pub const MILLISECOND: usize = 1_000_000;
const SECOND: usize = 1000 * MILLISECOND;

/// Nanoseconds on the monotonic clock.
pub fn now() -> usize {
    let mut time = [0usize; 2];
    // SAFETY: the kernel writes two words to `time`.
    let _ = unsafe { syscall(__NR_clock_gettime, [CLOCK_MONOTONIC as usize, time.as_mut_ptr() as usize]) };
    time[0] * SECOND + time[1]
}

/// Sleeps for up to `nanoseconds`, unless `word` has changed from `value`.
pub fn briefly(word: &AtomicU32, value: u32, nanoseconds: usize) {
    let limit = Timespec { tv_sec: (nanoseconds / SECOND) as _, tv_nsec: (nanoseconds % SECOND) as _ };
    // Not a private futex: the wake that the kernel sends when a thread ends is not.
    let _ = futex::wait(word, Flags::empty(), value, Some(&limit));
}

/// Sleeps until `word` has changed from `value`.
pub fn for_change(word: &AtomicU32, value: u32) {
    while word.load(Acquire) == value {
        briefly(word, value, SECOND);
    }
}

/// Wakes all who sleep on `word`.
pub fn wake(word: &AtomicU32) {
    let _ = futex::wake(word, Flags::empty(), i32::MAX as u32);
}

/// Sleeps for about `nanoseconds`.
pub fn sleep(nanoseconds: usize) {
    briefly(&AtomicU32::new(0), 0, nanoseconds);
}

/// The length of a wait. It counts its naps too, so that the wait ends where a sandbox refuses the clock.
pub(crate) struct Stopwatch {
    start: usize,
    napped: usize,
}

impl Stopwatch {
    pub fn start() -> Self {
        Self { start: now(), napped: 0 }
    }

    /// Nanoseconds since the start.
    pub fn elapsed(&self) -> usize {
        now().saturating_sub(self.start).max(self.napped)
    }

    /// Lets other threads run for a moment.
    pub fn nap(&mut self) {
        const NAP: usize = 20_000;
        sleep(NAP);
        self.napped += NAP;
    }
}
