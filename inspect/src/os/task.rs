//! Tasks made by a raw `clone`. `pthread_create` would allocate, and take locks that the caller of
//! `free` may hold.
//!
//! Such a task borrows its maker's thread pointer, so it must not use TLS. It starts with every
//! signal blocked, so none of the program's handlers runs on it.

use core::arch::asm;
use core::cell::UnsafeCell;
use core::ffi::c_int;
use core::ptr::{from_mut, from_ref};

use super::{signal, wait};
use crate::sys::atomic::{Acquire, AtomicU32};
use crate::sys::meta;
use crate::sys::syscall::syscall;

/// A sweep needs about 40 KiB. Pages that it does not reach cost nothing.
const STACK_BYTES: usize = 256 << 10;

/// The ID of this process.
pub fn process_id() -> usize {
    // SAFETY: the call has no effect.
    unsafe { syscall(libc::SYS_getpid, []) }.unwrap_or(0)
}

/// The kernel's ID of this thread.
pub fn task_id() -> usize {
    // SAFETY: the call has no effect.
    unsafe { syscall(libc::SYS_gettid, []) }.unwrap_or(0)
}

/// While this lives, signals to this thread wait.
pub struct Muted(u64);

impl Muted {
    /// Blocks all signals but the one that stops threads.
    pub fn new() -> Self {
        Self(Self::swap(!(1 << (signal::NUMBER - 1))))
    }

    fn wholly() -> Self {
        Self(Self::swap(u64::MAX))
    }

    fn swap(mask: u64) -> u64 {
        let mut old = 0;
        let arguments = [libc::SIG_SETMASK as usize, from_ref(&mask) as usize, from_mut(&mut old) as usize, 8];
        // SAFETY: the kernel reads one word and writes one.
        let _ = unsafe { syscall(libc::SYS_rt_sigprocmask, arguments) };
        old
    }
}

impl Drop for Muted {
    fn drop(&mut self) {
        Self::swap(self.0);
    }
}

/// A stack for one task at a time.
pub(super) struct Stack(&'static mut [u8]);

impl Stack {
    pub fn new() -> Option<Self> {
        meta::zeroed_slice(STACK_BYTES).map(Self)
    }

    /// Starts a task that calls `entry(argument)` and ends. The answer is its ID.
    ///
    /// # Safety
    /// The call is sound on another thread, and nothing else uses this stack until the task has ended.
    unsafe fn start(
        &mut self,
        flags: c_int,
        id: &AtomicU32,
        entry: unsafe extern "C" fn(*mut ()),
        argument: *mut (),
    ) -> Option<usize> {
        let top = self.0.as_mut_ptr_range().end as usize & !15;
        let flags = (flags | libc::CLONE_VM | libc::CLONE_FILES | libc::CLONE_UNTRACED) as usize;
        let _muted = Muted::wholly();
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
                exit = const libc::SYS_exit,
                inlateout("rax") libc::SYS_clone => answer,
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
                exit = const libc::SYS_exit,
                in("x8") libc::SYS_clone,
                inlateout("x0") flags => answer,
                in("x1") top, in("x2") id.as_ptr(), in("x4") id.as_ptr(),
                in("x9") entry, in("x10") argument,
            );
        }
        usize::try_from(answer).ok()
    }

    /// Runs `body` to its end in a process that shares this one's memory and this thread's
    /// descriptors, and dies with this thread. Its end sends no signal, and `wait` does not see it.
    pub fn run_apart(&mut self, mut body: &mut dyn FnMut()) {
        unsafe extern "C" fn enter(body: *mut ()) {
            // SAFETY: the request touches no memory; `body` is what `run_apart` lent.
            unsafe {
                let _ = syscall(libc::SYS_prctl, [libc::PR_SET_PDEATHSIG as usize, libc::SIGKILL as usize]);
                (*body.cast::<&mut dyn FnMut()>())();
            }
        }
        // SAFETY: `CLONE_VFORK` holds this thread until the task has ended, so it is as if this
        // thread made the call.
        unsafe {
            if let Some(child) = self.start(libc::CLONE_VFORK, &AtomicU32::new(0), enter, (&raw mut body).cast()) {
                let _ = syscall(libc::SYS_wait4, [child, 0, libc::__WALL as usize, 0]);
            }
        }
    }
}

/// What a [`Worker`] shares with its thread.
struct Desk<T> {
    /// The thread's ID, which the kernel sets at its start and clears at its end.
    id: AtomicU32,
    job: fn(&mut T),
    value: UnsafeCell<T>,
}

/// A value, and a thread that now and then works on it.
pub struct Worker<T: 'static> {
    desk: &'static Desk<T>,
    stack: Stack,
}

// SAFETY: only this handle and its thread reach the value, and they take turns.
unsafe impl<T: Send> Send for Worker<T> {}

impl<T: Send> Worker<T> {
    /// A worker that is idle.
    pub fn new(value: T, job: fn(&mut T)) -> Option<Self> {
        let desk = meta::place(Desk { id: AtomicU32::new(0), job, value: UnsafeCell::new(value) })?;
        Some(Self { desk, stack: Stack::new()? })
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
        unsafe extern "C" fn enter<T>(desk: *mut ()) {
            // SAFETY: this is the desk that `start` passed, and `join` keeps others from its value.
            unsafe {
                let desk = &*desk.cast::<Desk<T>>();
                let _ = syscall(libc::SYS_prctl, [libc::PR_SET_NAME as usize, c"s2alloc-sweep".as_ptr() as usize]);
                (desk.job)(&mut *desk.value.get());
            }
        }
        const THREAD: c_int = libc::CLONE_THREAD | libc::CLONE_SIGHAND | libc::CLONE_SYSVSEM;
        const JOINABLE: c_int = libc::CLONE_PARENT_SETTID | libc::CLONE_CHILD_CLEARTID;
        self.join();
        let desk = from_ref(self.desk).cast_mut().cast();
        // SAFETY: the last thread has ended, `T` is `Send`, and the desk and the stack are never freed.
        let mut start = |flags| unsafe { self.stack.start(THREAD | JOINABLE | flags, &self.desk.id, enter::<T>, desk) };
        // Emulators know only threads with `CLONE_FS`; the kernel refuses it while another thread is in `execve`.
        start(libc::CLONE_FS).or_else(|| start(0)).is_some()
    }
}
