//! C++'s `new` and `delete`, without a link to any C++ library.
//!
//! A program may replace some operators and not others. So, as the standard has it, the array and
//! sized forms call the plain ones through the dynamic linker; they take a short cut only once it is
//! known that none has been replaced. The nothrow forms are left to the C++ library, which builds
//! them on these. Likewise the plain ones use whichever `malloc` and `free` the process has.
#![allow(unsafe_code)]

use core::arch::naked_asm;
use core::ffi::c_void;
use core::mem::transmute;
use core::sync::atomic::{AtomicBool, AtomicU8, Ordering::Relaxed};

use allocator::internal::{self, Family, Key, c, calls, notes, process_heap};
use s2alloc_inspect::image;
use s2alloc_linux::resolved;

use crate::bad_alloc::remedy;
use crate::library::Library;

type Pointer = *mut c_void;

const FORWARD: u8 = 0;
const UNCHECKED: u8 = 1;
const CHECKED: u8 = 2;
/// What sized `delete` does.
static ROUTE: AtomicU8 = AtomicU8::new(FORWARD);

/// Whether every call of an operator tells its family.
static CHECKS_FAMILIES: AtomicBool = AtomicBool::new(false);

/// Defines functions in assembly, and `is_any_replaced` for all of them.
macro_rules! operators {
    ($($name:ident: [$($x86:expr),*] [$($arm:expr),*] $($operand:ident = $target:path),*;)*) => {
        $(
            #[unsafe(no_mangle)]
            #[unsafe(naked)]
            #[allow(named_asm_labels, reason = "a naked function is never duplicated, as newer compilers know")]
            unsafe extern "C" fn $name() {
                #[cfg(target_arch = "x86_64")]
                naked_asm!(operators!(@head $name), $($x86,)* ".cfi_endproc", $($operand = sym $target),*);
                #[cfg(target_arch = "aarch64")]
                naked_asm!(operators!(@head $name), $($arm,)* ".cfi_endproc", $($operand = sym $target),*);
            }
        )*

        fn is_any_replaced() -> bool {
            $(resolved!(stringify!($name)) != resolved!(concat!("s2alloc_own", stringify!($name))))||*
        }
    };
    (@head $name:ident) => {
        concat!(
            ".globl s2alloc_own", stringify!($name), "\n",
            ".hidden s2alloc_own", stringify!($name), "\n",
            "s2alloc_own", stringify!($name), ": .cfi_startproc",
        )
    };
}

// `new` tries, and while that fails calls what `remedy` names. It is in assembly because an exception
// must pass through it, which no Rust frame allows when panics abort.
#[cfg(target_arch = "x86_64")]
macro_rules! new {
    () => {
        "sub rsp, 40; .cfi_adjust_cfa_offset 40
        mov [rsp], rdi; mov [rsp + 8], rsi
        2: mov rcx, [rsp + 40]; lea r8, [rsp + 40]
        call {attempt}
        test rax, rax; jz 3f
        add rsp, 40; .cfi_adjust_cfa_offset -40
        ret
        3: .cfi_adjust_cfa_offset 40
        mov rdi, [rsp + 40]; lea rsi, [rsp + 16]; call {remedy}
        mov rdi, [rsp + 16]; mov rsi, [rsp + 24]; xor edx, edx; call rax
        mov rdi, [rsp]; mov rsi, [rsp + 8]; jmp 2b"
    };
}

#[cfg(target_arch = "aarch64")]
macro_rules! new {
    () => {
        "stp x29, x30, [sp, -48]!; .cfi_def_cfa_offset 48; .cfi_offset x29, -48; .cfi_offset x30, -40
        mov x29, sp; stp x0, x1, [sp, 16]
        2: ldr x3, [sp, 8]; mov x4, sp
        bl {attempt}
        cbnz x0, 3f
        ldr x0, [sp, 8]; add x1, sp, 32; bl {remedy}
        mov x16, x0; ldp x0, x1, [sp, 32]; mov x2, xzr; blr x16
        ldp x0, x1, [sp, 16]; b 2b
        3: ldp x29, x30, [sp], 48; .cfi_def_cfa_offset 0; .cfi_restore x29; .cfi_restore x30
        ret"
    };
}

operators! {
    _Znwm: [new!()] [new!()] attempt = new_plain, remedy = remedy;
    _ZnwmSt11align_val_t: [new!()] [new!()] attempt = new_aligned, remedy = remedy;
    _Znam: ["jmp qword ptr [rip + _Znwm@GOTPCREL]"] ["b _Znwm"];
    _ZnamSt11align_val_t: ["jmp qword ptr [rip + _ZnwmSt11align_val_t@GOTPCREL]"] ["b _ZnwmSt11align_val_t"];
    _ZdlPv: ["jmp qword ptr [rip + free@GOTPCREL]"] ["b free"];
    _ZdlPvSt11align_val_t: ["jmp qword ptr [rip + free@GOTPCREL]"] ["b free"];
    _ZdaPv: ["jmp qword ptr [rip + _ZdlPv@GOTPCREL]"] ["b _ZdlPv"];
    _ZdaPvSt11align_val_t: ["jmp qword ptr [rip + _ZdlPvSt11align_val_t@GOTPCREL]"] ["b _ZdlPvSt11align_val_t"];
    _ZdlPvm: ["jmp {to}"] ["b {to}"] to = delete_sized::<false, false>;
    _ZdaPvm: ["jmp {to}"] ["b {to}"] to = delete_sized::<true, false>;
    _ZdlPvmSt11align_val_t: ["jmp {to}"] ["b {to}"] to = delete_sized::<false, true>;
    _ZdaPvmSt11align_val_t: ["jmp {to}"] ["b {to}"] to = delete_sized::<true, true>;
}

/// Lets sized `delete` go straight to the heap, if that and every operator are ours.
pub fn choose_route() {
    if process_heap::is_ours() && !is_any_replaced() {
        ROUTE.store(if internal::checks_sized_delete() { CHECKED } else { UNCHECKED }, Relaxed);
        if calls::checks_families() {
            check_families();
        }
        if !CHECKS_FAMILIES.load(Relaxed) {
            notes::say_off_if_on(
                Key::Mismatch,
                "it needs the shared library, and a system that lets its symbols be changed",
            );
        }
    } else {
        notes::say_off_if_on(Key::Mismatch, "the program has a malloc or an operator of its own");
    }
}

/// For `mismatch=on`, sends every call of an operator to one that tells its family.
fn check_families() {
    macro_rules! targets {
        ($($name:literal => $target:expr,)*) => { [$(($name, $target as *const () as usize)),*] };
    }
    let targets = targets! {
        c"_Znwm" => new_of_family::<false, false>,
        c"_Znam" => new_of_family::<true, false>,
        c"_ZnwmSt11align_val_t" => new_of_family::<false, true>,
        c"_ZnamSt11align_val_t" => new_of_family::<true, true>,
        c"_ZdlPv" => delete_of_family::<false, false, false>,
        c"_ZdaPv" => delete_of_family::<true, false, false>,
        c"_ZdlPvSt11align_val_t" => delete_of_family::<false, false, true>,
        c"_ZdaPvSt11align_val_t" => delete_of_family::<true, false, true>,
        c"_ZdlPvm" => delete_of_family::<false, true, false>,
        c"_ZdaPvm" => delete_of_family::<true, true, false>,
        c"_ZdlPvmSt11align_val_t" => delete_of_family::<false, true, true>,
        c"_ZdaPvmSt11align_val_t" => delete_of_family::<true, true, true>,
    };
    // SAFETY: each does what the operator does. No other code has run yet.
    CHECKS_FAMILIES.store(unsafe { image::detour_own(&targets) }, Relaxed);
}

fn family(is_array: bool) -> Family {
    if is_array { Family::Array } else { Family::New }
}

#[unsafe(naked)]
unsafe extern "C" fn new_of_family<const ARRAY: bool, const ALIGNED: bool>() {
    naked_asm!(".cfi_startproc", new!(), ".cfi_endproc", attempt = sym new_noted::<ARRAY, ALIGNED>, remedy = sym remedy);
}

unsafe extern "C" fn new_noted<const ARRAY: bool, const ALIGNED: bool>(
    size: usize,
    align: usize,
    _: usize,
    site: usize,
    stack: usize,
) -> usize {
    // SAFETY: these are the operator's arguments, and a block that cannot be noted is given up.
    unsafe {
        let block = if ALIGNED { new_aligned(size, align, 0, site, stack) } else { new_plain(size, 0, 0, site, stack) };
        if CHECKS_FAMILIES.load(Relaxed) && !calls::note_family(block, family(ARRAY)) {
            c::free(core::ptr::with_exposed_provenance_mut(block));
            return 0;
        }
        block
    }
}

/// `size` and `align` are arguments only if `SIZED`.
unsafe extern "C" fn delete_of_family<const ARRAY: bool, const SIZED: bool, const ALIGNED: bool>(
    pointer: Pointer,
    size: usize,
    align: usize,
) {
    // A block of another family has the wrong size too, which is no second mistake.
    let is_own = !CHECKS_FAMILIES.load(Relaxed) || calls::release_by(pointer.addr(), family(ARRAY));
    // SAFETY: the caller gives up the block.
    unsafe { if SIZED && is_own { delete_sized::<ARRAY, ALIGNED>(pointer, size, align) } else { c::free(pointer) } }
}

unsafe extern "C" fn new_plain(size: usize, _: usize, _: usize, site: usize, stack: usize) -> usize {
    #[cold]
    #[inline(never)]
    extern "C" fn slowly(size: usize, _: usize, _: usize, site: usize, stack: usize) -> usize {
        // SAFETY: this is the type of `malloc`, which takes any number.
        unsafe {
            if process_heap::is_ours() {
                return c::malloc::<Library>(size, 0, 0, site, stack);
            }
            transmute::<usize, unsafe extern "C" fn(usize) -> usize>(resolved!("malloc"))(size.max(1))
        }
    }
    if process_heap::is_known_ours() {
        // SAFETY: `malloc` takes any number.
        unsafe { c::malloc::<Library>(size, 0, 0, site, stack) }
    } else {
        slowly(size, 0, 0, site, stack)
    }
}

unsafe extern "C" fn new_aligned(size: usize, align: usize, _: usize, site: usize, stack: usize) -> usize {
    // SAFETY: ours takes any numbers, and the process's gets a size that C11 allows.
    unsafe {
        if process_heap::is_ours() {
            return c::memalign::<Library>(align, size, 0, site, stack);
        }
        let foreign = transmute::<usize, unsafe extern "C" fn(usize, usize) -> usize>(resolved!("aligned_alloc"));
        let align = align.max(size_of::<Pointer>());
        size.max(1).checked_next_multiple_of(align).map_or(0, |size| foreign(align, size))
    }
}

/// `align` is an argument only if `ALIGNED`.
unsafe extern "C" fn delete_sized<const ARRAY: bool, const ALIGNED: bool>(pointer: Pointer, size: usize, align: usize) {
    let plain = || match (ARRAY, ALIGNED) {
        (false, false) => resolved!("_ZdlPv"),
        (true, false) => resolved!("_ZdaPv"),
        (false, true) => resolved!("_ZdlPvSt11align_val_t"),
        (true, true) => resolved!("_ZdaPvSt11align_val_t"),
    };
    // SAFETY: the caller gives up the block. The plain operator takes a pointer, and ignores a second
    // argument that it does not have.
    unsafe {
        match ROUTE.load(Relaxed) {
            UNCHECKED => c::free(pointer),
            CHECKED => c::free_sized(pointer, if ALIGNED { align } else { 1 }, size),
            _ => transmute::<usize, unsafe extern "C" fn(Pointer, usize)>(plain())(pointer, align),
        }
    }
}
