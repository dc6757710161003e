//! Telling the time, and waiting.

use core::ptr::from_ref;

use crate::sys::atomic::{Acquire, AtomicU32};
use crate::sys::syscall::syscall;

/// Nanoseconds in a millisecond.
pub const MILLISECOND: usize = 1_000_000;
const SECOND: usize = 1000 * MILLISECOND;

/// Nanoseconds on the monotonic clock.
pub fn now() -> usize {
    let mut time = [0usize; 2];
    // SAFETY: the kernel writes two words to `time`.
    let _ = unsafe { syscall(libc::SYS_clock_gettime, [libc::CLOCK_MONOTONIC as usize, time.as_mut_ptr() as usize]) };
    time[0] * SECOND + time[1]
}

/// Sleeps for up to `nanoseconds`, unless `word` has changed from `value`.
pub fn briefly(word: &AtomicU32, value: u32, nanoseconds: usize) {
    let limit = [nanoseconds / SECOND, nanoseconds % SECOND];
    // Not a private futex: the wake that the kernel sends when a thread ends is not.
    let arguments = [from_ref(word) as usize, libc::FUTEX_WAIT as usize, value as usize, limit.as_ptr() as usize];
    // SAFETY: the kernel only reads the word and the limit.
    let _ = unsafe { syscall(libc::SYS_futex, arguments) };
}

/// Sleeps until `word` has changed from `value`.
pub fn for_change(word: &AtomicU32, value: u32) {
    while word.load(Acquire) == value {
        briefly(word, value, SECOND);
    }
}

/// Wakes all who sleep on `word`.
pub fn wake(word: &AtomicU32) {
    // SAFETY: waking touches no memory.
    let _ =
        unsafe { syscall(libc::SYS_futex, [from_ref(word) as usize, libc::FUTEX_WAKE as usize, i32::MAX as usize]) };
}

/// Lets other threads run for a moment.
pub(super) fn nap() {
    briefly(&AtomicU32::new(0), 0, 20_000);
}
