//! Holding signals back.

use core::marker::PhantomData;
use core::ptr::{from_mut, from_ref};

use linux_raw_sys::general::{__NR_rt_sigprocmask, SIG_SETMASK};
use s2alloc_linux::syscall::syscall;

/// The signal that stops threads: glibc's `SIGSETXID`, and musl's `SIGCANCEL`.
pub const STOP_SIGNAL: usize = 33;

/// While this lives, signals to this thread wait.
pub struct SignalMask {
    before: u64,
    this_thread: PhantomData<*const ()>,
}

fn swap(mask: u64) -> Option<u64> {
    let mut before = 0;
    let arguments = [SIG_SETMASK as usize, from_ref(&mask) as usize, from_mut(&mut before) as usize, 8];
    // SAFETY: the kernel reads one word and writes one.
    unsafe { syscall(__NR_rt_sigprocmask, arguments) }.ok().map(|_| before)
}

impl SignalMask {
    fn block(mask: u64) -> Option<Self> {
        Some(Self { before: swap(mask)?, this_thread: PhantomData })
    }

    /// Blocks all signals, unless a sandbox refuses.
    pub(crate) fn block_all() -> Option<Self> {
        Self::block(u64::MAX)
    }

    /// Blocks all signals but the one that stops threads, unless a sandbox refuses.
    pub fn block_all_but_stop() -> Option<Self> {
        Self::block(!(1 << (STOP_SIGNAL - 1)))
    }
}

impl Drop for SignalMask {
    fn drop(&mut self) {
        swap(self.before);
    }
}
