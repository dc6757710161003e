//! The place of the program's hook for reports. It is read-only but for the moment in which it is set, so no heap bug can
//! plant a hook, or redirect one.
#![allow(unsafe_code)]

use core::any::Any;
use core::mem::transmute;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicUsize};

use crate::image::Unsealed;

/// Calls the program's function, which two words stand for, with a report.
pub type Caller = unsafe fn([usize; 2], &dyn Any);

static IS_TAKEN: AtomicBool = AtomicBool::new(false);

crate::sealed! {
    /// The caller, or zero, and its words.
    static HOOK: [AtomicUsize; 3] = [const { AtomicUsize::new(0) }; 3];
}

/// Sets the hook, unless there is one or the system refuses.
///
/// # Safety
/// `caller` may be called with these `words` and any value, from any thread. The heap has started, so nothing else in this
/// module is being unsealed.
pub unsafe fn set(caller: Caller, words: [usize; 2]) -> bool {
    if IS_TAKEN.swap(true, Relaxed) {
        return false;
    }
    // SAFETY: the caller vouches for the pages, and only one thread comes here.
    let Some(_unsealed) = (unsafe { Unsealed::around(&HOOK) }) else { return false };
    HOOK[1].store(words[0], Relaxed);
    HOOK[2].store(words[1], Relaxed);
    HOOK[0].store(caller as usize, Release);
    true
}

/// Runs the hook, if there is one.
pub fn call(report: &dyn Any) {
    if let caller @ 1.. = HOOK[0].load(Acquire) {
        // SAFETY: it came from `set`, with these words.
        unsafe { transmute::<usize, Caller>(caller)([HOOK[1].load(Relaxed), HOOK[2].load(Relaxed)], report) };
    }
}
