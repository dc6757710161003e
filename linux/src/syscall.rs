//! The system calls that rustix cannot make for us. It lacks some, such as the advice for guard markers; leaves out an
//! argument that `MREMAP_DONTUNMAP` reads; makes some only with `alloc` or through the vDSO; and takes some to be
//! infallible, which in a sandbox none is. Like rustix's, they are made directly and leave `errno` alone.
#![allow(unsafe_code)]

use core::arch::asm;
use core::ffi::c_long;

use rustix::io::{Errno, Result};

/// Makes system call `number` with up to six arguments.
///
/// # Safety
/// The call must be one that, with these arguments, breaks no Rust invariant.
#[inline]
pub unsafe fn syscall<const N: usize>(number: impl Into<c_long>, arguments: [usize; N]) -> Result<usize> {
    let number = number.into() as usize;
    let at = |index: usize| arguments.get(index).copied().unwrap_or(0);
    let value: usize;
    // SAFETY: this is the kernel's calling convention; the caller vouches for the call itself.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!(
            "syscall",
            inlateout("rax") number => value,
            in("rdi") at(0), in("rsi") at(1), in("rdx") at(2),
            in("r10") at(3), in("r8") at(4), in("r9") at(5),
            lateout("rcx") _, lateout("r11") _,
            options(nostack),
        );
        #[cfg(target_arch = "aarch64")]
        asm!(
            "svc 0",
            in("x8") number,
            inlateout("x0") at(0) => value,
            in("x1") at(1), in("x2") at(2), in("x3") at(3), in("x4") at(4), in("x5") at(5),
            options(nostack),
        );
    }
    match value as isize {
        error @ -4095..0 => Err(Errno::from_raw_os_error(-error as i32)),
        _ => Ok(value),
    }
}
