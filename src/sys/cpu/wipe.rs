//! Wipes what work on a secret leaves behind: the dead part of the stack, and the scratch registers,
//! which a signal or the dynamic loader would later save to the stack.
#![allow(unsafe_code)]

use core::arch::asm;
use core::hint::black_box;

/// More than drawing and expanding a key use. Unoptimised code has far larger frames.
const STACK_BYTES: usize = if cfg!(debug_assertions) { 32 << 10 } else { 6 << 10 };

/// Runs `work` in a frame of its own, and then wipes its traces.
pub(super) fn without_traces<R>(work: impl FnOnce() -> R) -> R {
    #[inline(never)]
    fn apart<R>(work: impl FnOnce() -> R) -> R {
        work()
    }
    let result = apart(work);
    wipe_registers();
    wipe_stack();
    result
}

#[inline(never)]
fn wipe_stack() {
    black_box(&mut [0u8; STACK_BYTES]);
}

#[cfg(target_arch = "x86_64")]
fn wipe_registers() {
    /// The bits of XCR0 that say that there are upper halves, and that there are 16 more registers.
    const AVX: u8 = 1 << 2;
    const AVX_512: u8 = 1 << 7;
    let saved = super::isa::saved_registers();
    // SAFETY: a call may change all of these, and the kernel saves only registers that the CPU has.
    unsafe {
        asm!(".irp r, rax,rcx,rdx,rsi,rdi,r8,r9,r10,r11", r"xor \r, \r", ".endr", clobber_abi("C"));
        asm!(".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15", r"pxor xmm\n, xmm\n", ".endr", clobber_abi("C"));
        if saved & AVX != 0 {
            asm!("vzeroall", clobber_abi("C"));
        }
        // libc's `memcpy` uses these, whatever this crate was compiled for.
        if saved & AVX_512 != 0 {
            asm!(
                ".irp n, 16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31",
                r"vpxord zmm\n, zmm\n, zmm\n",
                ".endr",
                clobber_abi("C"),
            );
        }
    }
}

#[cfg(target_arch = "aarch64")]
fn wipe_registers() {
    // SAFETY: a call may change all of these. It restores the others, which so hold nothing of the work's.
    unsafe {
        asm!(".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17", r"mov x\n, xzr", ".endr", clobber_abi("C"));
        asm!(
            ".irp n, 0,1,2,3,4,5,6,7,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31",
            r"movi v\n\().2d, #0",
            ".endr",
            clobber_abi("C"),
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn work_leaves_nothing_in_a_vector_register() {
        crate::sys::process::facts();
        let left: u64;
        // SAFETY: the one writes a register that it declares, and the other only reads it.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            {
                without_traces(|| asm!("pcmpeqd xmm13, xmm13", out("xmm13") _));
                asm!("movq {}, xmm13", out(reg) left);
            }
            #[cfg(target_arch = "aarch64")]
            {
                without_traces(|| asm!("movi v29.16b, #255", out("v29") _));
                asm!("fmov {}, d29", out(reg) left);
            }
        }
        assert_eq!(left, 0);
    }
}
