//! Which thread and which process this is.

use core::arch::asm;

use crate::sys::os::syscall::syscall;

/// A non-zero number that no other live thread has, and that survives `fork`.
#[inline]
pub fn thread_id() -> usize {
    #[cfg(all(test, model))]
    if crate::shuttle::is_racing() {
        return crate::shuttle::thread_id();
    }
    let pointer;
    // SAFETY: reads the thread pointer, which every thread has.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("mov {}, qword ptr fs:[0]", out(reg) pointer, options(nostack, readonly, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        asm!("mrs {}, tpidr_el0", out(reg) pointer, options(nostack, nomem, preserves_flags));
    }
    pointer
}

/// The process ID, or 0 if a sandbox refuses to tell.
pub fn process_id() -> usize {
    // SAFETY: this only asks.
    unsafe { syscall(libc::SYS_getpid, []) }.unwrap_or(0)
}
