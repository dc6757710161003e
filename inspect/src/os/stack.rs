//! A stack to borrow in a signal handler. The one that Rust gives its handlers leaves about 4 KiB.

use core::arch::naked_asm;

use super::syscall::syscall;
use super::{Lock, meta};

/// Several times what an unoptimized report takes. Pages that are not reached cost nothing.
const WORDS: usize = 16 << 10;

/// See the module.
pub struct SpareStack(Lock<&'static mut [usize]>);

impl SpareStack {
    /// A new stack, if there is memory for it.
    pub fn new() -> Option<Self> {
        Some(Self(Lock::new(meta::zeroed_slice(WORDS)?)))
    }

    /// Runs `work` on this stack, or if another thread has it, on the caller's.
    pub fn run(&self, mut work: &mut dyn FnMut()) {
        extern "C" fn relay(work: &mut &mut dyn FnMut()) {
            work();
        }
        let Some(mut stack) = self.0.try_lock() else { return work() };
        let (all, mut before) = (u64::MAX, 0u64);
        let set = libc::SIG_SETMASK as usize;
        // SAFETY: the stack is ours while the lock is held. Signals are blocked meanwhile, because the
        // kernel would take the alternate stack for unused, and start the next handler over this one.
        unsafe {
            if syscall(libc::SYS_rt_sigprocmask, [set, &raw const all as usize, &raw mut before as usize, 8]).is_err() {
                return work();
            }
            call_on(&mut work, relay, stack.as_mut_ptr_range().end.map_addr(|end| end & !15));
            let _ = syscall(libc::SYS_rt_sigprocmask, [set, &raw const before as usize, 0, 8]);
        }
    }
}

/// Calls `function(argument)` with the stack pointer at `top`. A walk finds its way back by the frame pointer.
///
/// # Safety
/// `top` is the aligned end of enough memory that nothing else uses.
#[unsafe(naked)]
unsafe extern "C" fn call_on(
    argument: &mut &mut dyn FnMut(),
    function: extern "C" fn(&mut &mut dyn FnMut()),
    top: *mut usize,
) {
    #[cfg(target_arch = "x86_64")]
    naked_asm!(
        ".cfi_startproc",
        "push rbp",
        "mov rbp, rsp",
        ".cfi_def_cfa rbp, 16",
        ".cfi_offset rbp, -16",
        "mov rsp, rdx",
        "call rsi",
        "leave",
        "ret",
        ".cfi_endproc",
    );
    #[cfg(target_arch = "aarch64")]
    naked_asm!(
        ".cfi_startproc",
        "stp x29, x30, [sp, -16]!",
        "mov x29, sp",
        ".cfi_def_cfa x29, 16",
        ".cfi_offset x29, -16",
        ".cfi_offset x30, -8",
        "mov sp, x2",
        "blr x1",
        "mov sp, x29",
        "ldp x29, x30, [sp], 16",
        "ret",
        ".cfi_endproc",
    );
}
