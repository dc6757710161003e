//! What `std` would otherwise supply.

#[link(name = "c")]
unsafe extern "C" {}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    allocator::internal::write_error(b"s2alloc: internal error; this is a bug in the allocator\n");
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
