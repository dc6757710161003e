//! The symbols that code from `s2alloc cc` uses. Their names have a version, so that a mismatch is a link error.
#![allow(unsafe_code)]

use core::arch::{asm, global_asm, naked_asm};
use core::ptr::with_exposed_provenance_mut;

use allocator::internal::calls::Touch;
use allocator::internal::{Key, calls, notes, process_heap};
use s2alloc_inspect::compiled::locate_path_word;
use s2alloc_linux::resolved;

/// Each thread's hash of its last calls. The section makes it thread-local, so Rust must never name it.
#[unsafe(no_mangle)]
#[unsafe(link_section = ".tbss")]
static mut __s2alloc_path_v1: u64 = 0;

// Our own name for it, since `build.rs` has the linker divert references to the other.
global_asm!(".globl __s2alloc_own_path; .hidden __s2alloc_own_path; .set __s2alloc_own_path, __s2alloc_path_v1");

/// Where the shadow is, and the mask for an index.
#[repr(C)]
struct Shadow(*const u8, usize);

/// In the mask, where no index has it, this bit says that `bounds` is on.
const BOUNDS: usize = 1 << 63;

/// Until `uses` is on, every address has the same zero byte.
#[unsafe(no_mangle)]
static mut __s2alloc_shadow_v1: Shadow = Shadow(&0, 0);

/// Runs before any constructor of the program's.
pub fn start() {
    let offset;
    // SAFETY: the GOT tells where each thread's word is. The program may have a copy of the shadow's description in place
    // of ours, and none of its code reads that yet.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("mov {}, [rip + __s2alloc_own_path@GOTTPOFF]", out(reg) offset, options(nomem, nostack));
        #[cfg(target_arch = "aarch64")]
        asm!("adrp {0}, :gottprel:__s2alloc_own_path", "ldr {0}, [{0}, #:gottprel_lo12:__s2alloc_own_path]", out(reg) offset, options(nomem, nostack));
        locate_path_word(offset);
        let shadow = with_exposed_provenance_mut::<[usize; 2]>(resolved!("__s2alloc_shadow_v1"));
        let [base, mask] = calls::shadow().unwrap_or(shadow.read());
        if calls::shadow().is_some() || calls::is_on(Key::Bounds) {
            shadow.write([base, mask | if calls::is_on(Key::Bounds) { BOUNDS } else { 0 }]);
        }
    }
}

/// Each object that has been through a pass calls its function as a constructor.
#[unsafe(no_mangle)]
extern "C" fn __s2alloc_needs_uses_v1() {
    notes::for_compiled_code(Key::Uses, process_heap::is_ours());
}

#[unsafe(no_mangle)]
extern "C" fn __s2alloc_needs_paths_v1() {
    notes::for_compiled_code(Key::Contexts, process_heap::is_ours());
}

/// With `bounds=on`, every access calls one of these.
#[unsafe(no_mangle)]
extern "C" fn __s2alloc_read_within_v1(pointer: usize, bytes: usize) {
    calls::check_bounds(pointer, bytes, Touch::Read);
}

#[unsafe(no_mangle)]
extern "C" fn __s2alloc_load_within_v1(pointer: usize, bytes: usize) {
    calls::check_bounds(pointer, bytes, Touch::Load);
}

#[unsafe(no_mangle)]
extern "C" fn __s2alloc_write_within_v1(pointer: usize, bytes: usize) {
    calls::check_bounds(pointer, bytes, Touch::Write);
}

extern "C" fn check<const IS_WRITE: bool>(pointer: usize, bytes: usize) {
    calls::check_use(pointer, bytes, IS_WRITE);
}

/// Defines a function of LLVM's `preserve_most` convention, which keeps nearly every general register.
macro_rules! preserving {
    ($name:ident => $target:path) => {
        #[unsafe(no_mangle)]
        #[unsafe(naked)]
        unsafe extern "C" fn $name() {
            #[cfg(target_arch = "x86_64")]
            naked_asm!(
                ".cfi_startproc",
                ".irp register, rax, rcx, rdx, rsi, rdi, r8, r9, r10, r11; push \\register; .cfi_adjust_cfa_offset 8; .endr",
                "call {}",
                ".irp register, r11, r10, r9, r8, rdi, rsi, rdx, rcx, rax; pop \\register; .cfi_adjust_cfa_offset -8; .endr",
                "ret; .cfi_endproc",
                sym $target,
            );
            #[cfg(target_arch = "aarch64")]
            naked_asm!(
                ".cfi_startproc; stp x15, x30, [sp, -64]!; .cfi_def_cfa_offset 64; .cfi_offset x30, -56",
                "stp x9, x10, [sp, 16]; stp x11, x12, [sp, 32]; stp x13, x14, [sp, 48]",
                "bl {}",
                "ldp x9, x10, [sp, 16]; ldp x11, x12, [sp, 32]; ldp x13, x14, [sp, 48]",
                "ldp x15, x30, [sp], 64; .cfi_def_cfa_offset 0; .cfi_restore x30",
                "ret; .cfi_endproc",
                sym $target,
            );
        }
    };
}

preserving!(__s2alloc_read_v1 => check::<false>);
preserving!(__s2alloc_write_v1 => check::<true>);
