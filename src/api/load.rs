//! What runs when the code is loaded and unloaded.
#![allow(unsafe_code)]

use s2alloc_inspect::{BareJobs, unmap_workspace};

use crate::front;
use crate::sys::{meta, process};

#[used]
#[unsafe(link_section = ".init_array.00101")]
static LOAD: extern "C" fn() = load;

#[used]
#[unsafe(link_section = ".fini_array.00101")]
static UNLOAD: extern "C" fn() = unload;

/// With no priority, it runs before libc drops the fork handlers.
#[used]
#[unsafe(link_section = ".fini_array")]
static CLOSE: extern "C" fn() = front::close;

extern "C" fn load() {
    #[cfg(target_env = "gnu")]
    // SAFETY: this is a constructor, and each wrapper only waits before it passes its call on.
    let has_libcs_symbols = unsafe { s2alloc_inspect::image::take_over_libc(&super::beside_fork::WRAPPERS) };
    #[cfg(not(target_env = "gnu"))]
    let has_libcs_symbols = true;
    // SAFETY: the only jobs are the sweep's marker and the search for leaks. They, `SweepTarget` and `Marks` only read the
    // heap's records and update atomics: they use no TLS, libc or descriptor, and hold no lock that could be left held.
    front::load(
        unsafe { BareJobs::vouch() },
        has_libcs_symbols,
        super::global::entrances().into_iter().chain(super::realloc::entrances()),
    );
}

extern "C" fn unload() {
    front::unload();
    if process::is_closing() {
        // SAFETY: no other thread may run code that is being unloaded, and `abandon` cuts this one off from the heap.
        unsafe { (meta::unmap_everything(front::abandon()), unmap_workspace()) };
    }
}
