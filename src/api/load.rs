//! What runs when the code is loaded and unloaded.
#![allow(unsafe_code)]

use s2alloc_inspect::{BareJobs, is_in_dlclose};

use crate::front;
use crate::sys::meta;

#[used]
#[unsafe(link_section = ".init_array.00101")]
static LOAD: extern "C" fn() = load;

#[used]
#[unsafe(link_section = ".fini_array.00101")]
static UNLOAD: extern "C" fn() = unload;

extern "C" fn load() {
    // SAFETY: the sweep's marker is the only job. It, and the methods of `SweepTarget` that it calls, only read the
    // heap's records and update atomics: they use no TLS, libc or descriptor, and hold no lock that could be left held.
    front::load(unsafe { BareJobs::vouch() });
}

extern "C" fn unload() {
    front::unload();
    // `libs2alloc.so` is never unloaded, and only glibc unloads anything.
    if cfg!(all(target_env = "gnu", not(feature = "static-tls"))) && is_in_dlclose() {
        // SAFETY: no other thread may run code that is being unloaded, and `abandon` cuts this one off from the heap.
        unsafe { meta::unmap_everything(front::abandon()) };
    }
}
