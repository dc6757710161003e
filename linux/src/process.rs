//! What the kernel and libc tell about this process and this thread.
#![allow(unsafe_code)]

use core::arch::asm;
use core::ffi::c_int;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use linux_raw_sys::general::__NR_getpid;

use crate::syscall::syscall;

/// The ID of this process, or 0 if a sandbox refuses to tell.
pub fn process_id() -> usize {
    // SAFETY: the call has no effect.
    unsafe { syscall(__NR_getpid, []) }.unwrap_or(0)
}

/// The address of libc's control block for this thread.
#[inline]
pub fn thread_pointer() -> usize {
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

/// Whether libc is sure that it has never started a thread.
pub fn has_one_thread() -> bool {
    is_single_threaded() == Some(true)
}

/// Whether libc says that it has started one.
pub fn has_other_threads() -> bool {
    is_single_threaded() == Some(false)
}

/// Only glibc tells, and on AArch64 only from 2.32 on.
fn is_single_threaded() -> Option<bool> {
    let flag: *const u8;
    // SAFETY: reads a GOT entry, which is null or leads to a byte that changes only while there is one thread.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!(".weak __libc_single_threaded", "mov {}, [rip + __libc_single_threaded@GOTPCREL]", out(reg) flag);
        #[cfg(target_arch = "aarch64")]
        asm!(".weak __libc_single_threaded", "adrp {0}, :got:__libc_single_threaded", "ldr {0}, [{0}, :got_lo12:__libc_single_threaded]", out(reg) flag);
        if !flag.is_null() {
            return Some(flag.read_volatile() != 0);
        }
    }
    /// The place of `multiple_threads` in glibc's control block.
    const MULTIPLE_THREADS: usize = 0x18;
    let flag = core::ptr::with_exposed_provenance::<c_int>(thread_pointer() + MULTIPLE_THREADS);
    // SAFETY: the control block starts so in every glibc for x86-64.
    cfg!(all(target_arch = "x86_64", target_env = "gnu")).then(|| unsafe { flag.read_volatile() } == 0)
}

/// This thread's `errno`.
#[inline]
pub fn errno() -> c_int {
    // SAFETY: libc gives each thread an `errno`.
    unsafe { *libc::__errno_location() }
}

/// Sets this thread's `errno`.
#[inline]
pub fn set_errno(value: c_int) {
    // SAFETY: libc gives each thread an `errno`.
    unsafe { *libc::__errno_location() = value }
}

/// Runs `work`, which may call libc, and puts `errno` back.
pub fn keeping_errno<R>(work: impl FnOnce() -> R) -> R {
    let saved = errno();
    let result = work();
    set_errno(saved);
    result
}

/// An entry of the auxiliary vector, or 0.
pub fn auxiliary(key: libc::c_ulong) -> usize {
    // SAFETY: `getauxval` takes any key.
    keeping_errno(|| unsafe { libc::getauxval(key) }) as usize
}

/// The bytes that the kernel passed at `exec`, from which libc makes its stack guard and its pointer guard.
pub fn bytes_from_exec() -> [u8; 16] {
    // SAFETY: `AT_RANDOM` is null or points to 16 bytes that last as long as the process.
    unsafe { (auxiliary(libc::AT_RANDOM) as *const [u8; 16]).as_ref() }.copied().unwrap_or_default()
}

/// The kernel's page size. Only the first call uses TLS, for `errno`.
#[inline]
pub fn kernel_page() -> usize {
    static SIZE: AtomicUsize = AtomicUsize::new(0);
    if SIZE.load(Relaxed) == 0 {
        SIZE.store(auxiliary(libc::AT_PAGESZ).max(4096), Relaxed);
    }
    SIZE.load(Relaxed)
}
