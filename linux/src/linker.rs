//! What the dynamic linker has made of a symbol.

/// The address that the dynamic linker has given a symbol, or zero if that is weak and undefined.
#[macro_export]
macro_rules! resolved {
    ($name:expr) => {{
        let address: usize;
        #[allow(unused_unsafe, reason = "some callers are in such a block")]
        // SAFETY: reads a GOT entry.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            core::arch::asm!(concat!("mov {}, qword ptr [rip + ", $name, "@GOTPCREL]"), out(reg) address, options(pure, nomem, nostack));
            #[cfg(target_arch = "aarch64")]
            core::arch::asm!(concat!("adrp {0}, :got:", $name), concat!("ldr {0}, [{0}, :got_lo12:", $name, "]"), out(reg) address, options(pure, nomem, nostack));
        }
        address
    }};
}
