//! Where a thread stands: the line between its live stack and its dead stack.
#![allow(unsafe_code)]

use core::arch::naked_asm;

use s2alloc_linux::process::thread_pointer;

/// The bytes under the stack pointer that a function may use without moving it.
pub(super) const RED_ZONE: usize = if cfg!(target_arch = "x86_64") { 128 } else { 0 };

/// Where a thread that is not running stands.
#[derive(Clone, Copy, Default)]
pub struct ThreadPosition {
    /// The lowest address in use on the stack that it was running on.
    pub stack: usize,
    /// Its thread pointer.
    pub control_block: usize,
}

impl ThreadPosition {
    /// That of this thread, when the signal came whose handler it is in.
    ///
    /// # Safety
    /// `context` is the handler's third argument.
    pub(crate) unsafe fn interrupted(context: usize) -> Self {
        /// No signal frame is larger.
        const LARGEST_FRAME: usize = 64 << 10;
        // SAFETY: the kernel passes a `ucontext_t`, which starts as libc's does.
        let registers = unsafe { &(*core::ptr::with_exposed_provenance::<libc::ucontext_t>(context)).uc_mcontext };
        #[cfg(target_arch = "x86_64")]
        let interrupted = registers.gregs[libc::REG_RSP as usize] as usize;
        #[cfg(target_arch = "aarch64")]
        let interrupted = registers.sp as usize;
        // The saved registers lie just under the interrupted frame, unless they are on an alternate stack.
        let is_below = interrupted.wrapping_sub(context) < LARGEST_FRAME;
        let stack = if is_below { context } else { interrupted.saturating_sub(RED_ZONE) };
        Self { stack, control_block: thread_pointer() }
    }
}

/// Pushes the registers that a call preserves, and calls `then(context, stack pointer)`.
#[unsafe(naked)]
unsafe extern "C" fn spill(context: *mut (), then: unsafe extern "C" fn(*mut (), usize)) {
    #[cfg(target_arch = "x86_64")]
    naked_asm!(
        ".cfi_startproc",
        ".irp register, rbx, rbp, r12, r13, r14, r15, 0",
        "push \\register",
        ".cfi_adjust_cfa_offset 8",
        ".endr",
        "mov rax, rsi",
        "mov rsi, rsp",
        "call rax",
        "add rsp, 56",
        ".cfi_adjust_cfa_offset -56",
        "ret",
        ".cfi_endproc",
    );
    #[cfg(target_arch = "aarch64")]
    naked_asm!(
        ".cfi_startproc",
        "stp x29, x30, [sp, #-160]!",
        ".cfi_def_cfa_offset 160",
        ".cfi_offset x29, -160",
        ".cfi_offset x30, -152",
        "stp x19, x20, [sp, #16]",
        "stp x21, x22, [sp, #32]",
        "stp x23, x24, [sp, #48]",
        "stp x25, x26, [sp, #64]",
        "stp x27, x28, [sp, #80]",
        "stp d8, d9, [sp, #96]",
        "stp d10, d11, [sp, #112]",
        "stp d12, d13, [sp, #128]",
        "stp d14, d15, [sp, #144]",
        "mov x2, x1",
        "mov x1, sp",
        "blr x2",
        "ldp x29, x30, [sp], #160",
        ".cfi_def_cfa_offset 0",
        "ret",
        ".cfi_endproc",
    );
}

/// Calls `body` with a position above which lie all of the caller's registers and frames, and none of `body`'s.
#[inline(always)]
pub fn with_position<F: FnMut(ThreadPosition)>(mut body: F) {
    unsafe extern "C" fn enter<F: FnMut(ThreadPosition)>(body: *mut (), stack: usize) {
        // SAFETY: this is the `F` that `with_position` lent.
        unsafe { (*body.cast::<F>())(ThreadPosition { stack, control_block: thread_pointer() }) }
    }
    // SAFETY: `spill` keeps the C calling convention, and `enter` gets the type that it expects.
    unsafe { spill((&raw mut body).cast(), enter::<F>) }
}
