//! Correct calls, under any options and failing system calls, agree with the shadow model and get no report.
#![no_main]

use s2alloc::internal::{Trial, unmap_metadata};

libfuzzer_sys::fuzz_target!(|script: &[u8]| {
    Trial { mistake: false, failures: true }.run(script);
    // SAFETY: the trial's heap was the only one, and nothing of it is left in reach.
    unsafe { unmap_metadata() };
});
