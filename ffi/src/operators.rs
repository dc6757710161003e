//! C++'s `new` and `delete`, without a link to any C++ library.
//!
//! A program may replace some operators and not others. So, as the standard has it, the array and
//! sized forms call the plain ones through the dynamic linker; they take a short cut only once it is
//! known that none has been replaced. The nothrow forms are left to the C++ library, which builds
//! them on these.

use core::arch::naked_asm;
use core::ffi::{CStr, c_void};
use core::sync::atomic::{AtomicU8, Ordering::Relaxed};

use allocator::internal::{self, c};

use crate::library::Library;

type Pointer = *mut c_void;
type Action = unsafe extern "C" fn();

const FORWARD: u8 = 0;
const UNCHECKED: u8 = 1;
const CHECKED: u8 = 2;
/// What sized `delete` does.
static ROUTE: AtomicU8 = AtomicU8::new(FORWARD);

/// The address that the dynamic linker has given a symbol, or zero if that is weak and undefined.
macro_rules! resolved {
    ($name:expr) => {{
        let address: usize;
        // SAFETY: reads a GOT entry.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            core::arch::asm!(concat!("mov {}, qword ptr [rip + ", $name, "@GOTPCREL]"), out(reg) address, options(pure, nomem, nostack));
            #[cfg(target_arch = "aarch64")]
            core::arch::asm!(concat!("adrp {0}, :got:", $name), concat!("ldr {0}, [{0}, :got_lo12:", $name, "]"), out(reg) address, options(pure, nomem, nostack));
        }
        address
    }};
}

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
        "sub rsp, 24; .cfi_adjust_cfa_offset 24
        mov [rsp], rdi; mov [rsp + 8], rsi
        2: mov rcx, [rsp + 24]; lea r8, [rsp + 24]
        call {attempt}
        test rax, rax; jz 3f
        add rsp, 24; .cfi_adjust_cfa_offset -24
        ret
        3: .cfi_adjust_cfa_offset 24
        call {remedy}; call rax
        mov rdi, [rsp]; mov rsi, [rsp + 8]; jmp 2b"
    };
}

#[cfg(target_arch = "aarch64")]
macro_rules! new {
    () => {
        "stp x29, x30, [sp, -32]!; .cfi_def_cfa_offset 32; .cfi_offset x29, -32; .cfi_offset x30, -24
        mov x29, sp; stp x0, x1, [sp, 16]
        2: ldr x3, [sp, 8]; mov x4, sp
        bl {attempt}
        cbnz x0, 3f
        bl {remedy}; blr x0
        ldp x0, x1, [sp, 16]; b 2b
        3: ldp x29, x30, [sp], 32; .cfi_def_cfa_offset 0; .cfi_restore x29; .cfi_restore x30
        ret"
    };
}

operators! {
    _Znwm: [new!()] [new!()] attempt = c::malloc::<Library>, remedy = remedy;
    _ZnwmSt11align_val_t: [new!()] [new!()] attempt = new_aligned, remedy = remedy;
    _Znam: ["jmp qword ptr [rip + _Znwm@GOTPCREL]"] ["b _Znwm"];
    _ZnamSt11align_val_t: ["jmp qword ptr [rip + _ZnwmSt11align_val_t@GOTPCREL]"] ["b _ZnwmSt11align_val_t"];
    _ZdlPv: ["jmp {to}"] ["b {to}"] to = delete;
    _ZdlPvSt11align_val_t: ["jmp {to}"] ["b {to}"] to = delete;
    _ZdaPv: ["jmp qword ptr [rip + _ZdlPv@GOTPCREL]"] ["b _ZdlPv"];
    _ZdaPvSt11align_val_t: ["jmp qword ptr [rip + _ZdlPvSt11align_val_t@GOTPCREL]"] ["b _ZdlPvSt11align_val_t"];
    _ZdlPvm: ["jmp {to}"] ["b {to}"] to = delete_sized::<false, false>;
    _ZdaPvm: ["jmp {to}"] ["b {to}"] to = delete_sized::<true, false>;
    _ZdlPvmSt11align_val_t: ["jmp {to}"] ["b {to}"] to = delete_sized::<false, true>;
    _ZdaPvmSt11align_val_t: ["jmp {to}"] ["b {to}"] to = delete_sized::<true, true>;
}

/// Lets sized `delete` go straight to the heap, if every operator is ours.
pub fn choose_route() {
    if !is_any_replaced() {
        ROUTE.store(if internal::checks_sized_delete() { CHECKED } else { UNCHECKED }, Relaxed);
    }
}

unsafe extern "C" fn new_aligned(size: usize, align: usize, _: usize, site: usize, stack: usize) -> usize {
    // SAFETY: `memalign` takes any numbers.
    unsafe { c::memalign::<Library>(align, size, 0, site, stack) }
}

unsafe extern "C" fn delete(pointer: Pointer) {
    // SAFETY: the caller gives up the block.
    unsafe { c::free(pointer) }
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
            _ => core::mem::transmute::<usize, unsafe extern "C" fn(Pointer, usize)>(plain())(pointer, align),
        }
    }
}

core::arch::global_asm!(".weak _ZSt15get_new_handlerv", ".weak _ZSt17__throw_bad_allocv");

/// A function of the C++ library: the one that was linked, or one that was loaded privately since.
fn find(linked: usize, name: &CStr) -> Option<Action> {
    let loaded = |library: &CStr| {
        // SAFETY: both are C strings, and `RTLD_NOLOAD` runs no code. The library is left open.
        let address = unsafe {
            let handle = libc::dlopen(library.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
            if handle.is_null() { handle } else { libc::dlsym(handle, name.as_ptr()) }
        };
        Some(address.addr()).filter(|&address| address != 0)
    };
    let address = if linked == 0 { [c"libstdc++.so.6", c"libc++.so.1"].into_iter().find_map(loaded)? } else { linked };
    // SAFETY: the symbol is a function.
    Some(unsafe { core::mem::transmute::<usize, Action>(address) })
}

/// What a failed `new` calls before it tries again: the new-handler, or else what throws `bad_alloc`.
extern "C" fn remedy() -> Action {
    extern "C" fn give_up() {
        internal::write_error(b"s2alloc: operator new is out of memory, and finds no C++ library to throw bad_alloc\n");
        // SAFETY: `abort` has no precondition.
        unsafe { libc::abort() }
    }
    let handler = find(resolved!("_ZSt15get_new_handlerv"), c"_ZSt15get_new_handlerv").and_then(|getter| {
        // SAFETY: this is the type of `std::get_new_handler`, which throws nothing.
        unsafe { core::mem::transmute::<Action, unsafe extern "C" fn() -> Option<Action>>(getter)() }
    });
    handler.or_else(|| find(resolved!("_ZSt17__throw_bad_allocv"), c"_ZSt17__throw_bad_allocv")).unwrap_or(give_up)
}
