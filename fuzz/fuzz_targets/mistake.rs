//! One mistake among correct calls is reported once, as the right kind, and the heap stays sound.
#![no_main]

use s2alloc::internal::{Trial, unmap_metadata};

libfuzzer_sys::fuzz_target!(|script: &[u8]| {
    Trial { mistake: true, failures: true }.run(script);
    // SAFETY: the trial's heap was the only one, and nothing of it is left in reach.
    unsafe { unmap_metadata() };
});
