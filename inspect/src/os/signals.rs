//! Signals as sets of bits, which are blocked and then taken without a handler.
#![allow(unsafe_code)]

use core::marker::PhantomData;
use core::ptr::{from_mut, from_ref};
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use libc::c_int;
use linux_raw_sys::general::{__NR_rt_sigpending, __NR_rt_sigprocmask, __NR_rt_sigtimedwait, SIG_BLOCK, SIG_SETMASK};
use s2alloc_linux::syscall::syscall;

/// The set that holds only `signal`, as the kernel lays it out. It is empty for a number that is no signal.
pub const fn bit(signal: c_int) -> u64 {
    if signal >= 1 && signal <= 64 { 1 << (signal - 1) } else { 0 }
}

/// Changes this thread's mask, and gives the one before.
pub(crate) fn change_mask(how: u32, set: u64) -> Option<u64> {
    let mut before = 0;
    let arguments = [how as usize, from_ref(&set) as usize, from_mut(&mut before) as usize, 8];
    // SAFETY: the kernel reads one word and writes one.
    unsafe { syscall(__NR_rt_sigprocmask, arguments) }.ok().map(|_| before)
}

/// Adds `set` to this thread's mask, unless a sandbox refuses. Gives the mask before.
pub fn block(set: u64) -> Option<u64> {
    change_mask(SIG_BLOCK, set)
}

/// Takes one blocked signal of `set`, waiting for up to so many `nanoseconds`, which are under a second. Gives its number, its
/// `si_code` and its sender.
pub fn take(set: u64, nanoseconds: u64) -> Option<(c_int, c_int, u32)> {
    let (mut info, limit) = ([0 as c_int; 32], [0, nanoseconds]);
    let limit = from_ref(&limit) as usize;
    // SAFETY: the kernel reads a word and a `timespec`, and writes the 128 bytes of a `siginfo_t`.
    unsafe { syscall(__NR_rt_sigtimedwait, [from_ref(&set) as usize, from_mut(&mut info) as usize, limit, 8]) }.ok()?;
    Some((info[0], info[2], info[4].cast_unsigned()))
}

/// Sends any signal to a process.
pub fn send(process: u32, signal: c_int) {
    if let Ok(process @ 1..) = i32::try_from(process) {
        // SAFETY: the call touches no memory.
        let _ = unsafe { syscall(libc::SYS_kill, [process as usize, signal as usize]) };
    }
}

/// Has this process, which has one thread, take a signal that it keeps blocked.
pub fn take_course(signal: c_int) {
    send(s2alloc_linux::process::process_id() as u32, signal);
    change_mask(linux_raw_sys::general::SIG_UNBLOCK, bit(signal)).and_then(|before| change_mask(SIG_SETMASK, before));
}

fn pending() -> u64 {
    let mut set = 0;
    // SAFETY: the kernel writes one word.
    let _ = unsafe { syscall(__NR_rt_sigpending, [from_mut(&mut set) as usize, 8]) };
    set
}

static IS_SANDBOXED: AtomicBool = AtomicBool::new(false);

/// From now on, any system call that the program has not bargained for may end it.
pub(crate) fn note_sandbox() {
    IS_SANDBOXED.store(true, Relaxed);
}

/// Whether the program has been seen to enter a sandbox.
pub fn is_sandboxed() -> bool {
    IS_SANDBOXED.load(Relaxed)
}

/// While this lives, the signals that a `write` can raise wait.
pub(crate) struct HeldWriteSignals {
    mask: u64,
    /// Those that were waiting already, and so are the program's.
    earlier: u64,
    this_thread: PhantomData<*const ()>,
}

impl HeldWriteSignals {
    pub fn new() -> Option<Self> {
        (!is_sandboxed()).then_some(())?;
        let raised = bit(libc::SIGPIPE) | bit(libc::SIGXFSZ);
        // With SIGTTOU blocked, a job in the background may write to its terminal.
        let mask = block(raised | bit(libc::SIGTTOU))?;
        Some(Self { mask, earlier: if mask & raised == 0 { 0 } else { pending() }, this_thread: PhantomData })
    }

    /// Takes back a signal that a write has just raised.
    pub fn withdraw(&self, signal: c_int) {
        if self.earlier & bit(signal) == 0 {
            take(bit(signal), 0);
        }
    }
}

impl Drop for HeldWriteSignals {
    fn drop(&mut self) {
        change_mask(SIG_SETMASK, self.mask);
    }
}
