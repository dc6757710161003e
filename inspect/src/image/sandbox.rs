//! Noticing that the program enters a seccomp sandbox, after which a report is no more than a `write`.
#![allow(unsafe_code)]

use core::ffi::c_int;
use core::mem::transmute;

use s2alloc_linux::process::has_other_threads;

use super::detour::{Detour, detour_libc};
use crate::os::signals;

type Prctl = unsafe extern "C" fn(c_int, usize, usize, usize, usize) -> c_int;

crate::sealed! {
    static PRCTL: [Detour; 1] = [Detour::new(c"prctl", prctl as *const ())];
}

unsafe extern "C" fn prctl(option: c_int, a: usize, b: usize, c: usize, d: usize) -> c_int {
    if matches!(option, libc::PR_SET_NO_NEW_PRIVS | libc::PR_SET_SECCOMP) {
        signals::note_sandbox();
    }
    // SAFETY: these are the caller's arguments, for the function that it meant. On these targets, variadic
    // integers are passed as fixed ones are.
    unsafe { transmute::<usize, Prctl>(PRCTL[0].original())(option, a, b, c, d) }
}

/// Watches libc's `prctl` for the steps into a sandbox. It does nothing a second time, nor once threads have been started.
pub fn watch_for_sandbox() {
    if PRCTL[0].original() == 0 && !has_other_threads() {
        // SAFETY: ours only looks at the arguments, and no other thread is loading a library.
        unsafe { detour_libc(&PRCTL) };
    }
}
