//! Stacks to run on, other than a thread's own.
#![allow(unsafe_code)]

use core::arch::naked_asm;

use super::mask::SignalMask;
use super::workspace;

/// A scan needs about 40 KiB, and an unoptimized report less. Pages that are not reached cost nothing.
const WORDS: usize = (252 << 10) / size_of::<usize>();

/// A stack with a guard below it, so that whatever runs too deep faults.
pub struct GuardedStack(&'static mut [usize; WORDS]);

impl GuardedStack {
    /// A new stack, if there is memory for it.
    pub fn new() -> Option<Self> {
        workspace::zeroed().map(Self)
    }

    /// The first stack pointer, aligned for a call.
    pub fn top(&mut self) -> *mut usize {
        self.0.as_mut_ptr_range().end
    }

    /// Runs `work` on this stack, or if signals cannot be blocked, on the caller's.
    pub fn run(&mut self, mut work: &mut dyn FnMut()) {
        extern "C" fn relay(work: &mut &mut dyn FnMut()) {
            work();
        }
        // The kernel would take an alternate signal stack for unused, and start the next handler over the caller.
        let Some(_mask) = SignalMask::block_all() else { return work() };
        // SAFETY: the stack is borrowed for the call, and is guarded.
        unsafe { call_on(&mut work, relay, self.top()) };
    }
}

/// Gives two instructions a local name. gdb ends a backtrace where the next frame lies lower, except in code of that name.
macro_rules! as_stack_switch {
    ($call:literal, $next:literal) => {
        concat!(
            ".ifndef __morestack; .type __morestack, %function; .size __morestack, 3f - 2f; __morestack: .endif\n",
            "2: ",
            $call,
            "\n",
            $next,
            "\n3:"
        )
    };
}

/// Calls `function(argument)` with the stack pointer at `top`. A walk finds its way back by the frame pointer.
///
/// # Safety
/// `top` is the aligned end of a guarded stack that nothing else uses.
#[unsafe(naked)]
#[allow(named_asm_labels, reason = "a naked function is emitted once")]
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
        as_stack_switch!("call rsi", "leave"),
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
        as_stack_switch!("blr x1", "mov sp, x29"),
        "ldp x29, x30, [sp], 16",
        "ret",
        ".cfi_endproc",
    );
}

#[cfg(test)]
pub mod tests {
    use core::hint::black_box;

    use super::*;
    use crate::testing::in_child;

    /// Uses at least `kib` KiB of stack.
    pub fn descend(kib: usize) {
        let room = black_box([1u8; 1024]);
        if kib > 1 {
            descend(kib - 1);
        }
        black_box(&room);
    }

    /// The bytes of stack that `work` takes.
    pub fn depth_of(work: &mut dyn FnMut()) -> usize {
        const PAINT: usize = 0x5a5a_5a5a_5a5a_5a5a;
        let mut stack = GuardedStack::new().unwrap();
        stack.0.fill(PAINT);
        stack.run(work);
        stack.0.iter().skip_while(|&&word| word == PAINT).count() * size_of::<usize>()
    }

    #[test]
    fn an_overflow_of_a_borrowed_stack_faults() {
        // Mappings are handed out downwards, so without guards the second would take the first's overflow.
        let [mut stack, _below] = [(); 2].map(|()| GuardedStack::new().unwrap());
        for (kib, outcome) in [(64, Ok(true)), (260, Err(libc::SIGSEGV))] {
            let survives = || {
                stack.run(&mut || descend(kib));
                true
            };
            assert_eq!(in_child(survives), outcome);
        }
    }
}
