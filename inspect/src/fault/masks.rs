//! Keeping SIGSEGV unblocked. The kernel ends a process whose thread faults with it blocked, and runs no handler.
//!
//! Programs block it only along with all other signals, so a mask is shown to have it if it has SIGBUS.
#![allow(unsafe_code)]

use core::ffi::c_int;
use core::mem::transmute;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use libc::{SIGBUS, SIGSEGV, sigset_t};
use linux_raw_sys::general::SIG_UNBLOCK;

use crate::image::{Detour, detour_libc};
use crate::os::signals::{bit, change_mask};

static IS_ON: AtomicBool = AtomicBool::new(false);

crate::sealed! {
    static MASKERS: [Detour; 2] = [
        Detour::new(c"pthread_sigmask", set_mask::<0> as *const ()),
        Detour::new(c"sigprocmask", set_mask::<1> as *const ()),
    ];
}

/// Takes SIGSEGV out of this thread's mask, and out of any that the program sets from now on.
///
/// # Safety
/// The heap is starting.
pub(super) unsafe fn keep_faults_unblocked() {
    IS_ON.store(true, Relaxed);
    change_mask(SIG_UNBLOCK, bit(SIGSEGV));
    // SAFETY: each calls libc's.
    unsafe { detour_libc(&MASKERS) };
}

/// Makes a mask of the program's into the one that the kernel gets.
pub(super) fn to_kernel(mask: &mut sigset_t) {
    if IS_ON.load(Relaxed) {
        // SAFETY: the set is valid.
        unsafe { libc::sigdelset(mask, SIGSEGV) };
    }
}

/// Undoes that.
pub(super) fn to_program(mask: &mut sigset_t) {
    // SAFETY: the set is valid.
    unsafe {
        if IS_ON.load(Relaxed) && libc::sigismember(mask, SIGBUS) == 1 {
            libc::sigaddset(mask, SIGSEGV);
        }
    }
}

unsafe extern "C" fn set_mask<const WHICH: usize>(how: c_int, mask: *const sigset_t, before: *mut sigset_t) -> c_int {
    type Masker = unsafe extern "C" fn(c_int, Option<&sigset_t>, *mut sigset_t) -> c_int;
    // SAFETY: these are the caller's arguments, for the function that it meant, which fills in `before`.
    unsafe {
        let mut mask = (!mask.is_null()).then(|| mask.read());
        mask.iter_mut().filter(|_| how != libc::SIG_UNBLOCK).for_each(to_kernel);
        let answer = transmute::<usize, Masker>(MASKERS[WHICH].original())(how, mask.as_ref(), before);
        before.as_mut().filter(|_| answer == 0).map(to_program);
        answer
    }
}
