//! Having the last word when the process exits.
#![allow(unsafe_code)]

/// Called from a destructor, puts `work` off until all other destructors have run and C's streams are flushed.
///
/// The answer is false where that cannot be done: in code that may be about to be unloaded, and on musl, which runs no
/// exit handler after the destructors.
pub fn after_destructors(work: fn()) -> bool {
    #[cfg(target_env = "gnu")]
    {
        use core::ffi::{c_int, c_void};

        unsafe extern "C" {
            fn __cxa_atexit(handler: unsafe extern "C" fn(*mut c_void), with: *mut c_void, owner: *mut c_void)
            -> c_int;
            fn fcloseall() -> c_int;
        }
        unsafe extern "C" fn last(work: *mut c_void) {
            // If the flush meets a broken pipe, the process still dies of it, but only after the work.
            let _held = crate::os::signals::HeldWriteSignals::new();
            // SAFETY: glibc's `fcloseall` closes nothing: it is the flush that `exit` is about to make. Unlike
            // `fflush`, it does not wait for a thread that is reading. `work` is the function that was passed below.
            unsafe {
                fcloseall();
                core::mem::transmute::<*mut c_void, fn()>(work)();
            }
        }
        let stays = crate::image::is_never_unloaded();
        // glibc runs the destructors from an exit handler, and then any handler that was added meanwhile. One with no
        // owner is not run early, along with a library's own.
        // SAFETY: `last` takes this argument, and its code stays loaded.
        stays && unsafe { __cxa_atexit(last, work as *mut c_void, core::ptr::null_mut()) } == 0
    }
    #[cfg(not(target_env = "gnu"))]
    {
        let _ = work;
        false
    }
}
