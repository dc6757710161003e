//! Holding signals back.

use core::marker::PhantomData;

use linux_raw_sys::general::SIG_SETMASK;

use super::signals::change_mask;

/// The signal that stops threads: glibc's `SIGSETXID`, and musl's `SIGCANCEL`.
pub const STOP_SIGNAL: usize = 33;

/// While this lives, signals to this thread wait.
pub struct SignalMask {
    before: u64,
    this_thread: PhantomData<*const ()>,
}

impl SignalMask {
    fn block(mask: u64) -> Option<Self> {
        Some(Self { before: change_mask(SIG_SETMASK, mask)?, this_thread: PhantomData })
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
        change_mask(SIG_SETMASK, self.before);
    }
}
