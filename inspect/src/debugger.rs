//! Stopping in a debugger.
#![allow(unsafe_code)]

use core::arch::asm;

use rustix::fs::OFlags;
use s2alloc_linux::descriptor::Descriptor;

/// Whether a debugger, or another tracer, is attached to this thread.
fn is_traced() -> bool {
    const LABEL: &[u8] = b"TracerPid:\t";
    let mut status = [0; 512];
    let file = Descriptor::open(c"/proc/thread-self/status", OFlags::RDONLY);
    let len = file.and_then(|file| rustix::io::read(&file, &mut status).ok()).unwrap_or(0);
    status[..len].windows(LABEL.len() + 1).any(|field| field.starts_with(LABEL) && !field.ends_with(b"0"))
}

/// Stops this thread in its debugger, if it has one.
#[inline(never)]
pub fn stop_in_debugger() {
    if is_traced() {
        // SAFETY: the instruction changes no register and no memory.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            asm!("int3; nop", options(nomem, nostack));
            #[cfg(target_arch = "aarch64")]
            asm!("brk 0; nop", options(nomem, nostack));
        }
    }
}
