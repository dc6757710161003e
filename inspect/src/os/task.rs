//! Tasks made by a raw `clone`. `pthread_create` would allocate, and take locks that the caller of
//! `free` may hold.
//!
//! Such a task borrows its maker's thread pointer, so it must not use TLS. It starts with every
//! signal blocked, so none of the program's handlers runs on it.
#![allow(unsafe_code)]

use core::arch::asm;
use core::cell::UnsafeCell;
use core::ffi::CStr;
use core::marker::PhantomData;
use core::ptr::from_ref;
use core::sync::atomic::{AtomicU32, Ordering::Acquire};

use linux_raw_sys::general::{
    __NR_clone, __NR_close_range, __NR_exit, __NR_gettid, __WALL, CLONE_CHILD_CLEARTID, CLONE_FILES, CLONE_FS,
    CLONE_PARENT_SETTID, CLONE_SIGHAND, CLONE_SYSVSEM, CLONE_THREAD, CLONE_UNTRACED, CLONE_VFORK, CLONE_VM,
};
use rustix::process::{Pid, Signal, WaitOptions, set_parent_process_death_signal, waitpid};
use s2alloc_linux::syscall::syscall;

use super::mask::SignalMask;
use super::stack::GuardedStack;
use super::{wait, workspace};

/// The kernel's ID of this thread, or 0 if a sandbox refuses to tell.
pub fn task_id() -> usize {
    // SAFETY: the call has no effect.
    unsafe { syscall(__NR_gettid, []) }.unwrap_or(0)
}

/// The promise that jobs are fit for a thread that libc does not know. No type can show that.
#[derive(Clone, Copy)]
pub struct BareJobs(());

impl BareJobs {
    /// Makes the promise.
    ///
    /// # Safety
    /// Every job of a [`Worker`] that is made with this value, and all that the job calls:
    /// - uses no TLS, `errno` included, and none of libc's state: it does not allocate, print or fork;
    /// - uses no descriptor, since a scan gives its thread a table of its own;
    /// - breaks no invariant if a call that a scan makes to it never finishes, as when a sandbox kills the process
    ///   that has stopped the threads.
    pub const unsafe fn vouch() -> Self {
        Self(())
    }
}

/// Proof that this is a [`Worker`]'s thread. A job gets one, and cannot keep it, copy it or send it away.
///
/// ```compile_fail,E0277
/// fn job(_: &mut (), thread: s2alloc_inspect::BareThread) {
///     std::thread::scope(|scope| _ = scope.spawn(move || drop(thread)));
/// }
/// ```
pub struct BareThread<'job> {
    /// Whether it started with a copy of the program's table of descriptors, and not with the table itself.
    pub(super) has_own_descriptors: bool,
    job: PhantomData<*mut &'job ()>,
}

/// Starts a task that calls `entry(argument)` and ends. The answer is its ID.
///
/// # Safety
/// The call is sound on another thread, and nothing else uses the stack until the task has ended.
unsafe fn spawn(
    stack: &mut GuardedStack,
    flags: u32,
    id: &AtomicU32,
    entry: unsafe extern "C" fn(*mut ()),
    argument: *mut (),
) -> Option<usize> {
    let top = stack.top();
    let flags = (flags | CLONE_VM | CLONE_UNTRACED) as usize;
    let _mask = SignalMask::block_all()?;
    let answer: isize;
    // SAFETY: the new task never leaves this block, and touches only its own stack.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!(
            "syscall",
            "test rax, rax",
            "jnz 2f",
            "xor ebp, ebp",
            "mov rdi, r13",
            "call r12",
            "xor edi, edi",
            "mov eax, {exit}",
            "syscall",
            "2:",
            exit = const __NR_exit,
            inlateout("rax") __NR_clone as usize => answer,
            in("rdi") flags, in("rsi") top, in("rdx") id.as_ptr(), in("r10") id.as_ptr(),
            in("r12") entry, in("r13") argument,
            out("rcx") _, out("r11") _,
        );
        #[cfg(target_arch = "aarch64")]
        asm!(
            "svc 0",
            "cbnz x0, 2f",
            "mov x29, xzr",
            "mov x0, x10",
            "blr x9",
            "mov x0, xzr",
            "mov x8, {exit}",
            "svc 0",
            "2:",
            exit = const __NR_exit,
            in("x8") __NR_clone as usize,
            inlateout("x0") flags => answer,
            in("x1") top, in("x2") id.as_ptr(), in("x4") id.as_ptr(),
            in("x9") entry, in("x10") argument,
        );
    }
    usize::try_from(answer).ok()
}

/// Runs `body` in a process that shares this one's memory, has copies of this thread's descriptors, and dies with this
/// thread. Its end sends no signal, and `wait` does not see it.
///
/// # Safety
/// `body` may be cut short anywhere, since that process can be killed alone. libc does not know its ID.
pub unsafe fn run_apart(stack: &mut GuardedStack, mut body: &mut dyn FnMut()) {
    unsafe extern "C" fn enter(body: *mut ()) {
        let _ = set_parent_process_death_signal(Some(Signal::KILL));
        // SAFETY: `body` is what `run_apart` lent.
        unsafe { (*body.cast::<&mut dyn FnMut()>())() };
    }
    // SAFETY: `CLONE_VFORK` holds this thread until the task has ended, so it is as if this thread made the call.
    let child = unsafe { spawn(stack, CLONE_VFORK, &AtomicU32::new(0), enter, (&raw mut body).cast()) };
    if let Some(child) = child.and_then(|child| Pid::from_raw(child as i32)) {
        let _ = waitpid(Some(child), WaitOptions::from_bits_retain(__WALL));
    }
}

/// What a [`Worker`] shares with its thread.
struct Desk<T> {
    /// The thread's ID, which the kernel sets at its start and clears at its end.
    id: AtomicU32,
    name: &'static CStr,
    job: fn(&mut T, BareThread),
    value: UnsafeCell<T>,
}

/// A value, and a thread that now and then works on it.
pub struct Worker<T: 'static> {
    desk: &'static Desk<T>,
    stack: GuardedStack,
}

// SAFETY: only this handle and its thread reach the value, and they take turns.
unsafe impl<T: Send> Send for Worker<T> {}

impl<T: Send> Worker<T> {
    /// A worker that is idle. Its threads will go by `name`.
    pub fn new(_: BareJobs, name: &'static CStr, value: T, job: fn(&mut T, BareThread)) -> Option<Self> {
        let desk = workspace::place(Desk { id: AtomicU32::new(0), name, job, value: UnsafeCell::new(value) })?;
        Some(Self { desk, stack: GuardedStack::new()? })
    }

    /// Whether its thread has yet to end. In the child of a fork, it never will.
    pub fn is_busy(&self) -> bool {
        self.desk.id.load(Acquire) != 0
    }

    /// The value, once the thread has ended.
    pub fn join(&mut self) -> &mut T {
        while let id @ 1.. = self.desk.id.load(Acquire) {
            wait::for_change(&self.desk.id, id);
        }
        // SAFETY: there is no thread, and none starts while `self` is borrowed.
        unsafe { &mut *self.desk.value.get() }
    }

    /// Starts a thread that does the job once.
    #[must_use]
    pub fn start(&mut self) -> bool {
        unsafe extern "C" fn enter<T, const HAS_OWN_DESCRIPTORS: bool>(desk: *mut ()) {
            // SAFETY: this is the desk that `start` passed, and `join` keeps others from its value.
            unsafe {
                let desk = &*desk.cast::<Desk<T>>();
                let _ = rustix::thread::set_name(desk.name);
                (desk.job)(
                    &mut *desk.value.get(),
                    BareThread { has_own_descriptors: HAS_OWN_DESCRIPTORS, job: PhantomData },
                );
            }
        }
        const THREAD: u32 = CLONE_THREAD | CLONE_SIGHAND | CLONE_SYSVSEM;
        const JOINABLE: u32 = CLONE_PARENT_SETTID | CLONE_CHILD_CLEARTID;
        self.join();
        let desk = from_ref(self.desk).cast_mut().cast();
        // Sharing the descriptors spares copying them, but only `close_range` can end it: containers refuse `unshare`.
        // SAFETY: no descriptor has so high a number.
        let can_part = unsafe { syscall(__NR_close_range, [u32::MAX as usize; 2]) }.is_ok();
        let (files, enter): (_, unsafe extern "C" fn(*mut ())) =
            if can_part { (CLONE_FILES, enter::<T, false>) } else { (0, enter::<T, true>) };
        // SAFETY: the last thread has ended, `T` is `Send`, `BareJobs` vouches for the job, and the desk and the
        // stack are never unmapped.
        let mut start =
            |flags| unsafe { spawn(&mut self.stack, THREAD | JOINABLE | files | flags, &self.desk.id, enter, desk) };
        // Emulators know only threads with `CLONE_FS`; the kernel refuses it while another thread is in `execve`.
        start(CLONE_FS).or_else(|| start(0)).is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::os::stack::tests::descend;
    use crate::testing::{in_child, is_emulated};

    #[test]
    fn an_overflow_of_a_workers_stack_faults() {
        // qemu-user refuses `CLONE_UNTRACED`.
        if is_emulated() {
            return;
        }
        for (kib, outcome) in [(64, Ok(true)), (260, Err(libc::SIGSEGV))] {
            // SAFETY: the job touches only its stack.
            let mut worker = Worker::new(unsafe { BareJobs::vouch() }, c"deep", kib, |kib, _| descend(*kib)).unwrap();
            let _below = GuardedStack::new();
            assert_eq!(in_child(|| worker.start() && *worker.join() == kib), outcome);
        }
    }
}
