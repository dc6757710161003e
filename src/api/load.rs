//! What runs when the code is loaded and unloaded.
#![allow(unsafe_code)]

use s2alloc_inspect::BareJobs;

use crate::front;

#[used]
#[unsafe(link_section = ".init_array.00101")]
static LOAD: extern "C" fn() = load;

#[used]
#[unsafe(link_section = ".fini_array.00101")]
static UNLOAD: extern "C" fn() = front::unload;

extern "C" fn load() {
    // SAFETY: the sweep's marker is the only job. It, and the methods of `SweepTarget` that it calls, only read the
    // heap's records and update atomics: they use no TLS, libc or descriptor, and hold no lock that could be left held.
    front::load(unsafe { BareJobs::vouch() });
}
