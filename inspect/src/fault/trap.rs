//! What a signal's frame says of its cause.
#![allow(unsafe_code)]

use core::ffi::c_int;
use core::mem::offset_of;

use crate::identity;
use crate::unwind::stack::StackReader;

/// How far from the stack pointer a function's first access to its new frame may be.
const FRAME: usize = 64 << 10;

/// A signal that a thread has brought on itself.
#[derive(Clone, Copy)]
pub struct Trap {
    /// Its number.
    pub signal: c_int,
    /// The address that could not be accessed, if the kernel tells it.
    pub address: Option<usize>,
    /// Whether that was by a write, if the CPU tells.
    pub is_write: Option<bool>,
    /// Whether that address is about where the stack pointer is.
    pub is_on_stack: bool,
    /// Whether the program has no handler, so that the process is about to end.
    pub is_fatal: bool,
    /// Whether it is sure to come again when the handler returns.
    pub(super) recurs: bool,
    /// Whether the process has sent it to this thread.
    pub(super) is_raised: bool,
}

/// Who is shown traps.
#[derive(Clone, Copy)]
pub struct Observer {
    /// Whether it has anything to say of a trap. This takes little stack, and makes no system call.
    pub is_concerned: fn(&Trap) -> bool,
    /// Says it, on a stack of our own.
    pub explain: fn(&Trap) -> Verdict,
    /// Is told of the hit of a [`Watchpoint`](crate::Watchpoint) that signals, with an address in the code that made it.
    pub see_hit: fn(usize),
}

/// What an observer has made of a trap.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    /// It is none of ours.
    Foreign,
    /// It has been reported, and takes its course.
    Reported,
    /// Its page is the heap's, and is to be opened so that the program can go on.
    Excused,
}

/// If a handler's arguments are those of a watchpoint's signal, an address in the code that hit it.
pub(super) fn hit(signal: c_int, info: usize, context: usize) -> Option<usize> {
    // SAFETY: as in `Trap::read`.
    let mut memory = unsafe { StackReader::new() };
    let (number, code) = (memory.word(info)? as c_int, memory.word(info.wrapping_add(8))? as c_int);
    (signal == libc::SIGSEGV && number == signal && code == libc::SI_SIGIO).then_some(())?;
    #[cfg(target_arch = "x86_64")]
    let pc = 8 * libc::REG_RIP as usize;
    #[cfg(target_arch = "aarch64")]
    let pc = offset_of!(libc::mcontext_t, pc);
    Some(memory.word(context.wrapping_add(offset_of!(libc::ucontext_t, uc_mcontext) + pc)).unwrap_or(0))
}

impl Trap {
    /// Reads a handler's arguments. There is no trap if the signal was sent. A program that has saved our handler may
    /// call it with one argument, so the others are not trusted.
    pub(super) fn read(signal: c_int, info: usize, context: usize, is_fatal: bool) -> Option<Self> {
        const SAVED: usize = offset_of!(libc::ucontext_t, uc_mcontext);
        // SAFETY: the reader is used for a few loads, with nothing in between. If the arguments are what they should
        // be, those are from the signal's frame on this thread's stack.
        let mut memory = unsafe { StackReader::new() };
        let (number, code) = (memory.word(info)? as c_int, memory.word(info.wrapping_add(8))? as c_int);
        let detail = memory.word(info.wrapping_add(16))?;
        let is_raised = code == libc::SI_TKILL && detail as u32 as usize == identity::process();
        (number == signal && (code > 0 || is_raised)).then_some(())?;
        let is_access = matches!(signal, libc::SIGSEGV | libc::SIGBUS) && code > 0 && code != libc::SI_KERNEL;
        let mut saved = |offset: usize| memory.word(context.wrapping_add(SAVED + offset));
        #[cfg(target_arch = "x86_64")]
        let (stack, is_write) =
            (saved(8 * libc::REG_RSP as usize), saved(8 * libc::REG_ERR as usize).map(|error| error & 2 != 0));
        #[cfg(target_arch = "aarch64")]
        let (stack, is_write) = (saved(offset_of!(libc::mcontext_t, sp)), None);
        let is_on_stack = is_access && stack.is_some_and(|stack| stack.abs_diff(detail) < FRAME);
        Some(Self {
            signal,
            address: is_access.then_some(detail),
            is_write,
            is_on_stack,
            is_fatal,
            recurs: is_access,
            is_raised,
        })
    }
}
