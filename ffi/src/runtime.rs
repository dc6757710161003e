//! What `std` would otherwise supply.
#![allow(unsafe_code)]

use core::fmt::{self, Write};

#[link(name = "c")]
unsafe extern "C" {}

struct Stderr;

impl Write for Stderr {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        allocator::internal::write_error(text.as_bytes());
        Ok(())
    }
}

#[panic_handler]
fn panic(info: &core::panic::PanicInfo) -> ! {
    allocator::internal::write_error(b"s2alloc: internal error; this is a bug in the allocator\n");
    // The message may hold addresses or secrets, so a release build leaves it out.
    if cfg!(debug_assertions) {
        let _ = writeln!(Stderr, "{info}");
    }
    // SAFETY: `abort` has no precondition.
    unsafe { libc::abort() }
}

// The precompiled `core` refers to this, though nothing here unwinds.
core::arch::global_asm!(
    ".weak rust_eh_personality",
    ".hidden rust_eh_personality",
    ".text",
    "rust_eh_personality: ret"
);
