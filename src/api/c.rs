//! C's allocation functions, with glibc's contracts, and the macro that exports them.
//!
//! Those that allocate are entered through a stub, which passes the caller's return address and stack
//! pointer as the fourth and fifth arguments.
#![allow(unsafe_code)]

use core::ffi::{c_int, c_void};
use core::ptr::with_exposed_provenance_mut;

use super::global::S2Alloc;
use super::process_heap;
use super::realloc::{reallocate, reallocate_in_lane};
use crate::features::stats::mallinfo;
use crate::front::{self, Caller};
use crate::heap::request::Request;
use crate::sys::{ALIGNMENT, Disowned, page_size, process};

/// Stands for the allocator whose options C's calls start the heap with.
pub trait NamesAllocator {
    /// That allocator.
    fn allocator() -> &'static S2Alloc;
}

type Pointer = *mut c_void;

fn fail(error: c_int) -> usize {
    process::set_errno(error);
    0
}

/// C++ often asks for an alignment that every block has.
#[inline(always)]
fn allocate_aligned(align: usize, size: usize, caller: Caller) -> usize {
    if align <= ALIGNMENT {
        return front::malloc::<false>(size, caller);
    }
    front::allocate(Request::new(size).aligned(align), caller)
}

/// Declares functions of three words, to which a stub adds the caller.
macro_rules! allocating {
    ($($(#[$doc:meta])* fn $name:ident($a:pat, $b:pat, $c:pat, $caller:ident) $body:block)*) => {$(
        $(#[$doc])*
        ///
        /// # Safety
        /// As in C.
        pub unsafe extern "C" fn $name<S: NamesAllocator>($a: usize, $b: usize, $c: usize, site: usize, stack: usize) -> usize {
            let $caller = Caller { options: &S::allocator().options, site, stack };
            $body
        }
    )*};
}

allocating! {
    /// `malloc`.
    fn malloc(size, _, _, caller) {
        front::malloc::<false>(size, caller)
    }

    /// `calloc`.
    fn calloc(count, size, _, caller) {
        front::malloc::<true>(count.saturating_mul(size), caller)
    }

    /// `realloc`.
    fn realloc(pointer, size, _, caller) {
        match (pointer, size) {
            (0, _) => front::malloc::<false>(size, caller),
            (_, 0) => {
                // SAFETY: the caller gives the block up.
                front::free(unsafe { Disowned::new(pointer) });
                0
            }
            // SAFETY: likewise.
            _ => unsafe { reallocate(pointer, (), size, caller) },
        }
    }

    /// `memalign` and `aligned_alloc`, which round an odd alignment up.
    fn memalign(align, size, _, caller) {
        if align > 1 << 63 { fail(libc::EINVAL) } else { allocate_aligned(align, size, caller) }
    }

    /// `posix_memalign`, which on failure leaves its output alone.
    fn posix_memalign(output, align, size, caller) {
        if !align.is_power_of_two() || align < size_of::<Pointer>() {
            return libc::EINVAL as usize;
        }
        let address = allocate_aligned(align, size, caller);
        if address == 0 {
            return libc::ENOMEM as usize;
        }
        // SAFETY: the caller gives a place for a pointer.
        unsafe { with_exposed_provenance_mut::<Pointer>(output).write(with_exposed_provenance_mut(address)) };
        0
    }

    /// Fails for want of memory.
    fn refuse(_, _, _, _caller) {
        front::out_of_memory()
    }

    /// `valloc`.
    fn valloc(size, _, _, caller) {
        front::allocate(Request::new(size).aligned(page_size()), caller)
    }

    /// `pvalloc`.
    fn pvalloc(size, _, _, caller) {
        let size = size.max(1).checked_next_multiple_of(page_size()).unwrap_or(usize::MAX);
        front::allocate(Request::new(size).aligned(page_size()), caller)
    }
}

/// `malloc`, if the thread's lane has no use for its caller; or else the size.
#[inline(always)]
pub fn malloc_without_caller(size: usize) -> Result<usize, usize> {
    front::malloc_in_lane(size)
}

/// `realloc`, if the thread's lane has no use for its caller; or else the arguments.
///
/// # Safety
/// As in C.
#[inline(always)]
pub unsafe fn realloc_without_caller(pointer: usize, size: usize) -> Result<usize, (usize, usize)> {
    match (pointer, size) {
        (0, _) => front::malloc_in_lane(size).map_err(|size| (0, size)),
        (_, 0) => Err((pointer, size)),
        // SAFETY: the caller gives the block up.
        _ => unsafe { reallocate_in_lane(pointer, size) },
    }
}

/// `free`.
///
/// # Safety
/// As in C.
#[inline(always)]
pub unsafe fn free(pointer: Pointer) {
    // SAFETY: the caller gives the block up.
    front::free(unsafe { Disowned::new(pointer.expose_provenance()) });
}

/// `free_aligned_sized`.
///
/// # Safety
/// As in C.
#[inline(always)]
pub unsafe fn free_sized(pointer: Pointer, align: usize, size: usize) {
    // SAFETY: the caller gives the block up.
    front::free_sized(unsafe { Disowned::new(pointer.expose_provenance()) }, size, align);
}

/// [`free_sized`] for a block from whichever `malloc` the process has.
///
/// # Safety
/// As in C.
#[inline(always)]
pub unsafe fn free_sized_in_process(pointer: Pointer, align: usize, size: usize) {
    // SAFETY: the caller gives the block up.
    unsafe {
        if process_heap::is_ours() {
            free_sized(pointer, align, size);
        } else {
            process_heap::free(pointer.expose_provenance());
        }
    }
}

/// `malloc` in a named context.
pub fn malloc_in(allocator: &S2Alloc, context: u64, size: usize) -> Pointer {
    with_exposed_provenance_mut(front::allocate_named(Request::new(size), context, &allocator.options))
}

/// `mallopt`.
pub fn mallopt<S: NamesAllocator>(parameter: c_int, value: c_int) -> c_int {
    let Some(allocator) = front::start(&S::allocator().options) else { return 0 };
    allocator.heap.common.retention.set(parameter, value);
    1
}

/// Starts the heap now, so that bad options are named even if nothing is ever allocated.
pub fn start(allocator: &S2Alloc) {
    front::start(&allocator.options);
}

/// Writes `malloc_info`'s document to `stream`. No lock is held meanwhile, since the stream may allocate.
///
/// # Safety
/// `stream` is an open `FILE`.
pub unsafe fn malloc_info(options: c_int, stream: Pointer) -> c_int {
    // SAFETY: the caller vouches for the stream.
    let write =
        |bytes: &[u8]| unsafe { libc::fwrite(bytes.as_ptr().cast(), 1, bytes.len(), stream.cast()) } == bytes.len();
    if options != 0 {
        fail(libc::EINVAL);
    }
    if options == 0 && mallinfo::write_xml(front::heap(), write) { 0 } else { -1 }
}

/// Makes C's `malloc` and its kin use the same heap as Rust, in the whole process.
///
/// Write it once, in the program's own crate, beside the `static` that it names:
///
/// ```
/// # #![forbid(unsafe_code)]
/// #[global_allocator]
/// static ALLOC: s2alloc::S2Alloc = s2alloc::S2Alloc::new();
/// s2alloc::route_c_malloc!(ALLOC);
/// # fn main() {}
/// ```
///
/// It takes nothing else, and no code of the caller's becomes `unsafe` through it:
///
/// ```compile_fail
/// s2alloc::route_c_malloc!(@each [peek] () [-> u8] { *std::ptr::dangling::<u8>() });
/// # fn main() {}
/// ```
///
/// ```compile_fail,E0133
/// static mut ALLOC: s2alloc::S2Alloc = s2alloc::S2Alloc::new();
/// s2alloc::route_c_malloc!(ALLOC);
/// # fn main() {}
/// ```
#[macro_export]
macro_rules! route_c_malloc {
    ($allocator:path) => {
        $crate::route_c_malloc!($allocator, @optimised if any());
    };
    // For the C library, which knows how it is built.
    ($allocator:path, @optimised if $optimised:meta) => {
        const _: () = {
            use ::core::ffi::{c_int, c_void};
            use ::core::primitive::usize;
            use $crate::internal::{c, heap, mallinfo};

            #[cfg(target_env = "gnu")]
            $crate::serve_beside_fork!();

            struct Chosen;

            impl c::NamesAllocator for Chosen {
                #[inline(always)]
                fn allocator() -> &'static $crate::S2Alloc {
                    &$allocator
                }
            }

            // These macros are local to the block, and come after the only tokens of the caller's,
            // so the caller cannot invoke them.

            /// Defines a function that adds its caller to its first three arguments, and jumps to `$target`.
            macro_rules! stub {
                ($name:ident => $target:ident) => {
                    stub!(#[unsafe(no_mangle)] fn $name() -> () => $target);
                };
                (#[$attribute:meta] fn $name:ident $parameters:tt -> $output:ty => $target:ident) => {
                    #[$attribute]
                    #[unsafe(naked)]
                    unsafe extern "C" fn $name $parameters -> $output {
                        #[cfg(target_arch = "x86_64")]
                        ::core::arch::naked_asm!(".cfi_startproc", "mov rcx, [rsp]", "mov r8, rsp", "jmp {}", ".cfi_endproc", sym c::$target::<Chosen>);
                        #[cfg(target_arch = "aarch64")]
                        ::core::arch::naked_asm!(".cfi_startproc", "mov x3, x30", "mov x4, sp", "b {}", ".cfi_endproc", sym c::$target::<Chosen>);
                    }
                };
            }

            /// Defines a function that jumps to whichever `realloc` the process has, as glibc's does.
            macro_rules! array {
                ($name:ident) => {
                    #[unsafe(no_mangle)]
                    #[unsafe(naked)]
                    unsafe extern "C" fn $name() {
                        #[cfg(target_arch = "x86_64")]
                        ::core::arch::naked_asm!(".cfi_startproc", "mov rax, rsi", "mul rdx", "jo {}", "mov rsi, rax", "jmp [rip + realloc@GOTPCREL]", ".cfi_endproc", sym c::refuse::<Chosen>);
                        #[cfg(target_arch = "aarch64")]
                        ::core::arch::naked_asm!(".cfi_startproc", "umulh x3, x1, x2", "mul x1, x1, x2", "cbnz x3, 2f", "b realloc", "2: b {}", ".cfi_endproc", sym c::refuse::<Chosen>);
                    }
                };
            }

            macro_rules! export {
                (fn $name:ident $parameters:tt -> $output:ty { $body:expr }) => {
                    #[unsafe(no_mangle)]
                    #[allow(unused_unsafe)]
                    unsafe extern "C" fn $name $parameters -> $output {
                        // SAFETY: the contract is C's, which the caller keeps.
                        unsafe { $body }
                    }
                };
            }

            // Optimised, the last call here is a jump, so the stub still finds the caller. Most calls are then spared it.
            #[cfg($optimised)]
            export!(fn malloc(size: usize) -> usize { c::malloc_without_caller(size).unwrap_or_else(|size| malloc_stub(size)) });
            #[cfg($optimised)]
            stub!(#[allow(unused_variables)] fn malloc_stub(size: usize) -> usize => malloc);
            #[cfg(not($optimised))]
            stub!(malloc => malloc);
            stub!(__libc_malloc => malloc);
            stub!(calloc => calloc);
            stub!(__libc_calloc => calloc);
            #[cfg($optimised)]
            export!(fn realloc(pointer: usize, size: usize) -> usize { c::realloc_without_caller(pointer, size).unwrap_or_else(|(pointer, size)| realloc_stub(pointer, size)) });
            #[cfg($optimised)]
            stub!(#[allow(unused_variables)] fn realloc_stub(pointer: usize, size: usize) -> usize => realloc);
            #[cfg(not($optimised))]
            stub!(realloc => realloc);
            stub!(__libc_realloc => realloc);
            array!(reallocarray);
            array!(__libc_reallocarray);
            stub!(memalign => memalign);
            stub!(__libc_memalign => memalign);
            stub!(aligned_alloc => memalign);
            stub!(posix_memalign => posix_memalign);
            stub!(valloc => valloc);
            stub!(__libc_valloc => valloc);
            stub!(pvalloc => pvalloc);
            stub!(__libc_pvalloc => pvalloc);
            export!(fn free(pointer: *mut c_void) -> () { c::free(pointer) });
            export!(fn __libc_free(pointer: *mut c_void) -> () { c::free(pointer) });
            export!(fn cfree(pointer: *mut c_void) -> () { c::free(pointer) });
            export!(fn free_sized(pointer: *mut c_void, size: usize) -> () { c::free_sized_in_process(pointer, 1, size) });
            export!(fn free_aligned_sized(pointer: *mut c_void, align: usize, size: usize) -> () { c::free_sized_in_process(pointer, align, size) });
            export!(fn malloc_usable_size(pointer: *mut c_void) -> usize { $crate::internal::size_of(pointer.addr()) });
            export!(fn mallopt(parameter: c_int, value: c_int) -> c_int { c::mallopt::<Chosen>(parameter, value) });
            export!(fn __libc_mallopt(parameter: c_int, value: c_int) -> c_int { c::mallopt::<Chosen>(parameter, value) });
            export!(fn mallinfo() -> mallinfo::Mallinfo<c_int> { mallinfo::narrow(heap()) });
            export!(fn __libc_mallinfo() -> mallinfo::Mallinfo<c_int> { mallinfo::narrow(heap()) });
            export!(fn mallinfo2() -> mallinfo::Mallinfo<usize> { mallinfo::wide(heap()) });
            export!(fn malloc_trim(_keep: usize) -> c_int { $crate::internal::trim().into() });
            export!(fn malloc_stats() -> () { mallinfo::print(heap()) });
            export!(fn malloc_info(options: c_int, stream: *mut c_void) -> c_int { c::malloc_info(options, stream) });
        };
    };
}
