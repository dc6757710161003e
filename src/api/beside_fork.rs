//! glibc's functions that allocate under a lock that `fork` takes. Where s2alloc serves `malloc`, it stands in front of them.
#![allow(unsafe_code)]

use core::ffi::c_int;
use core::mem::transmute;

use s2alloc_inspect::image::Detour;

use crate::front::fork;

s2alloc_inspect::sealed! {
    /// Each of them.
    pub(super) static WRAPPERS: [Detour; 2] =
        [Detour::new(c"__register_atfork", register_atfork as *const ()), Detour::new(c"popen", popen as *const ())];
}

type Register = unsafe extern "C" fn(usize, usize, usize, usize) -> c_int;
type Popen = unsafe extern "C" fn(usize, usize) -> usize;

/// `__register_atfork`, on which `pthread_atfork` is built.
///
/// # Safety
/// As in C.
pub unsafe extern "C" fn register_atfork(prepare: usize, parent: usize, child: usize, owner: usize) -> c_int {
    // SAFETY: the contract is the same.
    unsafe { pthread_atfork(prepare, parent, child, owner, 0, 0) }
}

/// `pthread_atfork` for the file that `owner` stands for. In a static program, `linked` is glibc's `__register_atfork`, or
/// `weak` if the program cannot fork.
///
/// # Safety
/// As in C.
pub unsafe extern "C" fn pthread_atfork(
    prepare: usize,
    parent: usize,
    child: usize,
    owner: usize,
    linked: usize,
    weak: usize,
) -> c_int {
    // SAFETY: these are the caller's arguments, for the function that it meant.
    let register = |next| unsafe { transmute::<usize, Register>(next)(prepare, parent, child, owner) };
    let next = WRAPPERS[0].next().or(Some(linked).filter(|&linked| linked != weak));
    next.map_or(0, |next| fork::register_handler(|| register(next)))
}

/// `popen`.
///
/// # Safety
/// As in C.
pub unsafe extern "C" fn popen(command: usize, mode: usize) -> usize {
    unsafe extern "C" {
        /// glibc's other name for it, by which a static program still has it.
        fn _IO_popen(command: usize, mode: usize) -> usize;
    }
    // SAFETY: these are the caller's arguments, for the function that it meant.
    unsafe {
        let next = WRAPPERS[1].next().map_or(_IO_popen as Popen, |next| transmute::<usize, Popen>(next));
        fork::run_command(|| next(command, mode))
    }
}

/// Defines those functions under their names in C. A static glibc has a `__register_atfork` that cannot be left out, so ours is
/// weak. `pthread_atfork` is private to each file, as glibc's own is.
#[doc(hidden)]
#[macro_export]
macro_rules! serve_beside_fork {
    () => {
        mod beside_fork {
            use ::core::primitive::usize;

            #[unsafe(no_mangle)]
            unsafe extern "C" fn popen(command: usize, mode: usize) -> usize {
                // SAFETY: the contract is C's, which the caller keeps.
                unsafe { $crate::internal::beside_fork::popen(command, mode) }
            }

            ::core::arch::global_asm!(
                ".pushsection .text.s2alloc_beside_fork, \"ax\"",
                ".weak __register_atfork, pthread_atfork",
                ".type __register_atfork, %function; .type pthread_atfork, %function",
                ".hidden pthread_atfork, __dso_handle",
                ".balign 4",
                $crate::jumps_beside_fork!(),
                ".popsection",
                register = sym $crate::internal::beside_fork::register_atfork,
                atfork = sym $crate::internal::beside_fork::pthread_atfork,
            );
        }
    };
}

#[cfg(target_arch = "x86_64")]
#[doc(hidden)]
#[macro_export]
macro_rules! jumps_beside_fork {
    () => {
        "__register_atfork: 2: jmp {register}
        pthread_atfork: lea rcx, [rip + __dso_handle]; mov r8, [rip + __register_atfork@GOTPCREL]; lea r9, [rip + 2b]
        jmp {atfork}"
    };
}

#[cfg(target_arch = "aarch64")]
#[doc(hidden)]
#[macro_export]
macro_rules! jumps_beside_fork {
    () => {
        "__register_atfork: 2: b {register}
        pthread_atfork: adrp x3, __dso_handle; add x3, x3, :lo12:__dso_handle
        adrp x4, :got:__register_atfork; ldr x4, [x4, :got_lo12:__register_atfork]; adr x5, 2b
        b {atfork}"
    };
}
