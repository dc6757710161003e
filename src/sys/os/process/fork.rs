//! Handlers that run around `fork`.
#![allow(unsafe_code)]

use super::callbacks::{ForkHandler, ForkStep, after_fork, before_fork};
use super::lone_fork::{begin_fork, is_forking_alone};

/// Registers `H` to run around `fork`. This may call `malloc`.
pub fn at_fork<H: ForkHandler>() {
    extern "C" fn handler<H: ForkHandler, const STEP: usize>() {
        let step = [ForkStep::Prepare, ForkStep::Parent, ForkStep::Child][STEP];
        // SAFETY: this is a fork handler, and a thread is alone at all of a fork's steps or at none.
        let hold = || (!is_forking_alone()).then(|| unsafe { hold_streams(step) });
        if step == ForkStep::Prepare {
            before_fork(|| {
                begin_fork();
                H::exclude_libc();
                hold();
                H::step(step);
            });
        } else {
            after_fork(step == ForkStep::Child, || {
                H::step(step);
                hold();
            });
        }
    }
    // SAFETY: the handlers are safe functions, and libc drops them if this object is unloaded.
    unsafe { libc::pthread_atfork(Some(handler::<H, 0>), Some(handler::<H, 1>), Some(handler::<H, 2>)) };
}

/// Holds glibc's list of streams across `fork`. glibc takes that lock after the fork handlers have
/// run, and its holder may be waiting for a stream whose owner is waiting for the allocator.
///
/// # Safety
/// Only a fork handler calls this, once for each step.
unsafe fn hold_streams(step: ForkStep) {
    #[cfg(target_env = "gnu")]
    {
        unsafe extern "C" {
            fn _IO_list_lock();
            fn _IO_list_unlock();
            fn _IO_list_resetlock();
        }
        // SAFETY: the lock is recursive, and the steps pair up.
        unsafe { [_IO_list_lock, _IO_list_unlock, _IO_list_resetlock][step as usize]() };
    }
    let _ = step;
}
