//! An alternate signal stack for every thread, without which no handler runs once the thread's own has overflowed.
#![allow(unsafe_code)]

use core::arch::naked_asm;
use core::ffi::{c_int, c_void};
use core::mem::{transmute, zeroed};
use core::ptr::{null, null_mut};
use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

use rustix::mm::{MapFlags, MprotectFlags, ProtFlags, mmap_anonymous, mprotect, munmap};
use s2alloc_linux::process::keeping_errno;

use crate::image::{Detour, detour_libc};

/// A multiple of every page size.
const GUARD: usize = 64 << 10;
/// The program's own handlers may run here too, and take it for granted that they have a thread's whole stack.
const LEN: usize = 1 << 20;

crate::sealed! {
    static CREATE: [Detour; 1] = [Detour::new(c"pthread_create", create as *const ())];
}

/// Its destructor sees threads end.
static KEY: AtomicU32 = AtomicU32::new(0);

/// What a thread was created to do. It waits at the top of the new stack.
#[repr(C)]
struct Start {
    routine: usize,
    argument: usize,
}

/// Gives one to this thread, and to each that is started later.
pub fn give_every_thread_a_stack() {
    let mut key = 0;
    // SAFETY: `key` is writable, and its values are stacks from `map`. `create` calls libc's with a routine that leads
    // to the caller's.
    unsafe {
        map().inspect(|&stack| install(stack));
        if libc::pthread_key_create(&mut key, Some(remove)) == 0 {
            KEY.store(key, Relaxed);
            detour_libc(&CREATE);
        }
    }
}

fn map() -> Option<*mut c_void> {
    // SAFETY: the mapping is new.
    unsafe {
        let flags = MapFlags::PRIVATE | MapFlags::NORESERVE | MapFlags::STACK;
        let whole = mmap_anonymous(null_mut(), GUARD + LEN, ProtFlags::READ | ProtFlags::WRITE, flags).ok()?;
        let _ = mprotect(whole, GUARD, MprotectFlags::empty());
        Some(whole.byte_add(GUARD))
    }
}

fn installed() -> libc::stack_t {
    // SAFETY: zero is a valid value, and nothing is set.
    unsafe {
        let mut current = zeroed();
        libc::sigaltstack(null(), &mut current);
        current
    }
}

/// # Safety
/// `stack` is from [`map`], and is this thread's alone.
unsafe fn install(stack: *mut c_void) {
    keeping_errno(|| {
        if installed().ss_flags & libc::SS_DISABLE != 0 {
            // SAFETY: the caller vouches for the stack.
            unsafe { libc::sigaltstack(&libc::stack_t { ss_sp: stack, ss_flags: 0, ss_size: LEN }, null_mut()) };
        }
    });
}

/// # Safety
/// As for [`install`].
unsafe extern "C" fn remove(stack: *mut c_void) {
    let none = libc::stack_t { ss_sp: null_mut(), ss_flags: libc::SS_DISABLE, ss_size: 0 };
    // SAFETY: the stack is unmapped only once the kernel has let go of it.
    unsafe {
        if installed().ss_sp != stack || libc::sigaltstack(&none, null_mut()) == 0 {
            let _ = munmap(stack.byte_sub(GUARD), GUARD + LEN);
        }
    }
}

fn start_in(stack: *mut c_void) -> *mut Start {
    stack.wrapping_byte_add(LEN).cast::<Start>().wrapping_sub(1)
}

unsafe extern "C" fn create(thread: usize, attributes: usize, routine: usize, argument: usize) -> c_int {
    // SAFETY: these are the caller's arguments, for the function that it meant. The stack is new, and goes to the thread.
    unsafe {
        let libcs = transmute::<usize, unsafe extern "C" fn(usize, usize, usize, usize) -> c_int>(CREATE[0].original());
        let Some(stack) = map() else { return libcs(thread, attributes, routine, argument) };
        start_in(stack).write(Start { routine, argument });
        let answer = libcs(thread, attributes, begin as *const () as usize, stack.expose_provenance());
        if answer != 0 {
            let _ = munmap(stack.byte_sub(GUARD), GUARD + LEN);
        }
        answer
    }
}

unsafe extern "C" fn prepare(stack: *mut c_void) -> Start {
    // SAFETY: `create` made the stack for this thread. The argument is erased, or it would hide a leak.
    unsafe {
        let start = start_in(stack).replace(Start { routine: 0, argument: 0 });
        libc::pthread_setspecific(KEY.load(Relaxed), stack);
        install(stack);
        start
    }
}

/// Jumps to the thread's routine, and so leaves no frame in the way of `pthread_exit`'s unwinding.
#[unsafe(naked)]
unsafe extern "C" fn begin(stack: *mut c_void) {
    #[cfg(target_arch = "x86_64")]
    naked_asm!(
        ".cfi_startproc; push rax; .cfi_adjust_cfa_offset 8",
        "call {}",
        "pop rcx; .cfi_adjust_cfa_offset -8",
        "mov rdi, rdx; jmp rax; .cfi_endproc",
        sym prepare,
    );
    #[cfg(target_arch = "aarch64")]
    naked_asm!(
        ".cfi_startproc; str x30, [sp, -16]!; .cfi_def_cfa_offset 16; .cfi_offset x30, -16",
        "bl {}",
        "ldr x30, [sp], 16; .cfi_def_cfa_offset 0; .cfi_restore x30",
        "mov x16, x0; mov x0, x1; br x16; .cfi_endproc",
        sym prepare,
    );
}
