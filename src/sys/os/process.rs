//! What the allocator asks of the process: its environment, limits, entropy and fork handlers.

use core::arch::asm;
use core::ffi::{CStr, c_char, c_int};

use crate::sys::hooks::{self, Hook};
use crate::sys::syscall::syscall;
use crate::sys::{Once, cpu};

/// Facts that take system calls to learn, and so are learnt before a sandbox can forbid those.
pub struct Facts {
    /// The process's one secret.
    pub entropy: [u8; 16],
    /// `vm.max_map_count`.
    pub max_mappings: usize,
    /// `RLIMIT_AS` as it was at the start.
    pub address_limit: usize,
}

/// The facts, learnt at the first call.
pub fn facts() -> &'static Facts {
    static FACTS: Once<Facts> = Once::new();
    FACTS.get_or_init(|| {
        hooks::read_environment();
        cpu::detect();
        Facts {
            entropy: entropy(),
            max_mappings: Hook::MapCount.value().or_else(max_map_count).unwrap_or(65530),
            address_limit: address_limit(),
        }
    })
}

/// An entry of the auxiliary vector, or 0.
pub(in crate::sys) fn auxiliary(key: libc::c_ulong) -> usize {
    let saved = errno();
    // SAFETY: `getauxval` takes any key.
    let value = unsafe { libc::getauxval(key) };
    set_errno(saved);
    value as usize
}

/// `getrandom`, or where that is refused or not ready, the bytes that the kernel passed at `exec`.
fn entropy() -> [u8; 16] {
    let mut key = [0; 16];
    let arguments = [key.as_mut_ptr() as usize, key.len(), libc::GRND_NONBLOCK as usize];
    // SAFETY: the kernel writes at most `key.len()` bytes to `key`.
    if unsafe { syscall(libc::SYS_getrandom, arguments) } == Ok(key.len()) {
        return key;
    }
    // SAFETY: `AT_RANDOM` is null or points to 16 bytes that last as long as the process.
    unsafe { (auxiliary(libc::AT_RANDOM) as *const [u8; 16]).as_ref() }.map_or(key, |bytes| *bytes)
}

fn max_map_count() -> Option<usize> {
    let mut text = [0u8; 24];
    let path = c"/proc/sys/vm/max_map_count".as_ptr() as usize;
    let flags = (libc::O_RDONLY | libc::O_CLOEXEC) as usize;
    // SAFETY: the path is a C string, the read stays within `text`, and the descriptor is our own.
    let read = unsafe {
        let file = syscall(libc::SYS_openat, [libc::AT_FDCWD as usize, path, flags]).ok()?;
        let read = syscall(libc::SYS_read, [file, text.as_mut_ptr() as usize, text.len()]);
        let _ = syscall(libc::SYS_close, [file]);
        read.ok()?
    };
    core::str::from_utf8(text.get(..read)?).ok()?.trim_ascii().parse().ok()
}

fn address_limit() -> usize {
    let mut limits = [usize::MAX; 2];
    let arguments = [0, libc::RLIMIT_AS as usize, 0, limits.as_mut_ptr() as usize];
    // SAFETY: the kernel writes two words to `limits`, or fails and leaves them.
    let _ = unsafe { syscall(libc::SYS_prlimit64, arguments) };
    limits[0]
}

/// The environment. Before libc has set `environ`, it is found above the first stack frame.
fn environment() -> *const *const c_char {
    unsafe extern "C" {
        static mut environ: *const *const c_char;
        #[cfg(target_env = "gnu")]
        static __libc_stack_end: *const usize;
    }
    // SAFETY: libc keeps `environ` valid or null.
    let current = unsafe { environ };
    #[cfg(target_env = "gnu")]
    if current.is_null() && auxiliary(libc::AT_BASE) != 0 {
        // SAFETY: the dynamic loader points this at `argc`, which `argv`, a null and the
        // environment follow.
        return unsafe { __libc_stack_end.add(*__libc_stack_end + 2).cast() };
    }
    current
}

/// Lends `read` the value of an environment variable, unless the process is setuid or the like.
pub fn with_variable(name: &str, read: impl FnOnce(&[u8])) {
    let mut entry = environment();
    if entry.is_null() || auxiliary(libc::AT_SECURE) != 0 {
        return;
    }
    // SAFETY: the environment is a null-terminated array of C strings.
    while let Some(text) = unsafe { (*entry).as_ref().map(|first| CStr::from_ptr(first)) } {
        if let Some([b'=', value @ ..]) = text.to_bytes().strip_prefix(name.as_bytes()) {
            return read(value);
        }
        entry = entry.wrapping_add(1);
    }
}

/// A non-zero number that no other live thread has, and that survives `fork`.
#[inline]
pub fn thread_id() -> usize {
    #[cfg(all(test, model))]
    if crate::shuttle::is_racing() {
        return crate::shuttle::thread_id();
    }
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

/// This thread's `errno`.
pub fn errno() -> c_int {
    // SAFETY: libc gives each thread an `errno`.
    unsafe { *libc::__errno_location() }
}

/// Sets this thread's `errno`.
pub fn set_errno(value: c_int) {
    // SAFETY: libc gives each thread an `errno`.
    unsafe { *libc::__errno_location() = value }
}

/// Writes to standard error, in one `write` unless that is cut short.
pub fn write_error(mut bytes: &[u8]) {
    while !bytes.is_empty() {
        // SAFETY: the kernel only reads `bytes`.
        match unsafe { syscall(libc::SYS_write, [2, bytes.as_ptr() as usize, bytes.len()]) } {
            Ok(written @ 1..) => bytes = bytes.get(written..).unwrap_or(&[]),
            Err(libc::EINTR) => {}
            _ => return,
        }
    }
}

/// Raises SIGABRT.
pub fn abort() -> ! {
    // SAFETY: `abort` has no precondition.
    unsafe { libc::abort() }
}

/// What is done around `fork`.
pub trait ForkHandler {
    /// Does one step.
    fn step(step: ForkStep);
}

/// Registers `H` to run around `fork`. This may call `malloc`.
pub fn at_fork<H: ForkHandler>() {
    extern "C" fn handler<H: ForkHandler, const STEP: usize>() {
        let step = [ForkStep::Prepare, ForkStep::Parent, ForkStep::Child][STEP];
        // SAFETY: this is a fork handler.
        let hold = || unsafe { hold_streams(step) };
        if step == ForkStep::Prepare {
            hold();
            H::step(step);
        } else {
            H::step(step);
            hold();
        }
    }
    // SAFETY: the handlers are safe functions, and libc drops them if this object is unloaded.
    unsafe { libc::pthread_atfork(Some(handler::<H, 0>), Some(handler::<H, 1>), Some(handler::<H, 2>)) };
}

/// A step of `fork`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ForkStep {
    /// Before it.
    Prepare,
    /// After it, in the parent.
    Parent,
    /// After it, in the child.
    Child,
}

/// Holds glibc's list of streams across `fork`. glibc takes that lock after the fork handlers have
/// run, and its holder may be waiting for a stream whose owner is waiting for the allocator.
///
/// # Safety
/// Only a fork handler calls this, once for each step.
unsafe fn hold_streams(step: ForkStep) {
    #[cfg(target_env = "gnu")]
    {
        unsafe extern "C" {
            fn _IO_list_lock();
            fn _IO_list_unlock();
            fn _IO_list_resetlock();
        }
        // SAFETY: the lock is recursive, and the steps pair up.
        unsafe { [_IO_list_lock, _IO_list_unlock, _IO_list_resetlock][step as usize]() };
    }
    let _ = step;
}
