//! Setting the hook for reports, which is kept as plain words.
#![allow(unsafe_code)]

use core::any::Any;
use core::mem::transmute;

use s2alloc_inspect::hook;

use crate::features::report_hook::{self, Report, Waiting};

/// Lends `hook` the fields of a report that [`hook::call`] was given.
pub fn with_report(report: &dyn Any, hook: impl FnOnce(&Report)) {
    if let Some(waiting) = report.downcast_ref::<Waiting>() {
        waiting.show(hook);
    }
}

/// Sets the hook, unless there is one.
///
/// # Safety
/// `caller` may be called with these `words` and any value, from any thread.
pub unsafe fn set(caller: hook::Caller, words: [usize; 2]) -> bool {
    // SAFETY: the caller vouches for it. The start of the heap is over before a program that has it can have a second thread.
    report_hook::open() && unsafe { hook::set(caller, words) }
}

/// See [`crate::set_report_hook`].
pub fn set_in_rust(hook: fn(&Report)) -> bool {
    /// No panic may unwind into the allocator. One that cannot be caught ends the process here.
    #[allow(improper_ctypes_definitions, reason = "only Rust calls it")]
    extern "C" fn contained(hook: fn(&Report), report: &Report) {
        #[cfg(feature = "symbols")]
        let _ = std::panic::catch_unwind(|| hook(report));
        #[cfg(not(feature = "symbols"))]
        hook(report);
    }
    unsafe fn call([hook, _]: [usize; 2], report: &dyn Any) {
        // SAFETY: the word is such a function.
        with_report(report, |report| contained(unsafe { transmute::<usize, fn(&Report)>(hook) }, report));
    }
    // SAFETY: `call` gets the word that it expects.
    unsafe { set(call, [hook as usize, 0]) }
}
