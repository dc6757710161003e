//! The environment, read without allocating and before libc is ready.
#![allow(unsafe_code)]

use core::ffi::{CStr, c_char};

use s2alloc_linux::process::auxiliary;

/// The environment. Before libc has set `environ`, it is found above the first stack frame.
fn environment() -> *const *const c_char {
    unsafe extern "C" {
        static mut environ: *const *const c_char;
        #[cfg(target_env = "gnu")]
        static __libc_stack_end: *const usize;
    }
    // SAFETY: libc keeps `environ` valid or null.
    let current = unsafe { environ };
    #[cfg(target_env = "gnu")]
    if current.is_null() && s2alloc_inspect::image::program_has_loader() {
        // SAFETY: the dynamic loader points this at `argc`, which `argv`, a null and the
        // environment follow.
        return unsafe { __libc_stack_end.add(*__libc_stack_end + 2).cast() };
    }
    current
}

/// Lends `read` the value of an environment variable, unless the process is setuid or the like.
pub fn with_variable(name: &str, read: impl FnOnce(&[u8])) {
    let mut entry = environment();
    if entry.is_null() || auxiliary(libc::AT_SECURE) != 0 {
        return;
    }
    // SAFETY: the environment is a null-terminated array of C strings.
    while let Some(text) = unsafe { (*entry).as_ref().map(|first| CStr::from_ptr(first)) } {
        if let Some([b'=', value @ ..]) = text.to_bytes().strip_prefix(name.as_bytes()) {
            return read(value);
        }
        entry = entry.wrapping_add(1);
    }
}
