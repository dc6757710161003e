//! libc's `sigaction`, past any detour of ours.
#![allow(unsafe_code)]

use core::ffi::c_int;
use core::mem::{transmute, zeroed};
use core::ptr::null;

use libc::sigaction;
use s2alloc_linux::process::keeping_errno;

use super::watch::original_sigaction;

pub type Sigaction = unsafe extern "C" fn(c_int, *const sigaction, *mut sigaction) -> c_int;

/// Sets the action if one is given, and answers with the one before.
///
/// # Safety
/// The action's handler must be sound.
pub unsafe fn exchange(signal: c_int, action: Option<&sigaction>) -> Option<sigaction> {
    // SAFETY: that is the function's type, zero is a valid action, and both pointers are null or live.
    keeping_errno(|| unsafe {
        let call = transmute::<usize, Option<Sigaction>>(original_sigaction()).unwrap_or(sigaction);
        let mut before = zeroed();
        (call(signal, action.map_or(null(), |action| action), &mut before) == 0).then_some(before)
    })
}

/// The action in force.
pub fn current(signal: c_int) -> Option<sigaction> {
    // SAFETY: nothing is set.
    unsafe { exchange(signal, None) }
}
