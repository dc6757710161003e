//! The allocator as Rust sees it.
#![allow(unsafe_code)]

use core::alloc::{GlobalAlloc, Layout};
use core::arch::asm;
use core::ptr::with_exposed_provenance_mut;

use super::realloc::reallocate;
use crate::front::{self, Caller};
use crate::heap::request::Request;
use crate::options::{Options, Profile};
use crate::sys::Disowned;

/// The allocator.
///
/// ```
/// #[global_allocator]
/// static ALLOC: s2alloc::S2Alloc = s2alloc::S2Alloc::new();
/// # fn main() {}
/// ```
///
/// Every value of this type stands for the same heap, and the options of the first call win.
#[derive(Debug, Default)]
pub struct S2Alloc {
    pub(super) options: Options,
}

impl S2Alloc {
    /// The allocator, in the default profile.
    #[must_use]
    pub const fn new() -> Self {
        Self::with(Options::new(Profile::Default))
    }

    /// The allocator, with these options.
    #[must_use]
    pub const fn with(options: Options) -> Self {
        Self { options }
    }
}

/// The place that this is inlined into, as the caller.
#[inline(always)]
fn here(options: &Options) -> Caller<'_> {
    let (site, stack);
    // SAFETY: only reads two registers.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("lea {}, [rip]", "mov {}, rsp", out(reg) site, out(reg) stack, options(nomem, nostack, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        asm!("adr {}, .", "mov {}, sp", out(reg) site, out(reg) stack, options(nomem, nostack, preserves_flags));
    }
    Caller { options, site, stack }
}

/// Keeps the call before it from becoming a jump, so that the caller's frame stays on the stack.
#[inline(always)]
fn keep_frame() {
    // SAFETY: it is no instruction.
    unsafe { asm!("", options(nomem, nostack, preserves_flags)) };
}

#[inline(always)]
fn allocate<const ZEROED: bool>(size: usize, align: usize, options: &Options) -> *mut u8 {
    let address = match align {
        ..=16 => front::malloc::<ZEROED>(size, here(options)),
        _ => front::allocate(Request::new(size).aligned(align).zeroed(ZEROED), here(options)),
    };
    keep_frame();
    with_exposed_provenance_mut(address)
}

// These four are compiled here and not in the caller's crate. So optimising this package is enough in a debug build, and a
// stack can be cut at them, whichever path the call has taken.

#[inline(never)]
fn alloc(size: usize, align: usize, options: &Options) -> *mut u8 {
    allocate::<false>(size, align, options)
}

#[inline(never)]
fn alloc_zeroed(size: usize, align: usize, options: &Options) -> *mut u8 {
    allocate::<true>(size, align, options)
}

/// # Safety
/// The caller gives the block up.
#[inline(never)]
unsafe fn dealloc(pointer: *mut u8, size: usize, align: usize) {
    // SAFETY: the caller vouches for it.
    front::free_sized(unsafe { Disowned::new(pointer.expose_provenance()) }, size, align);
    keep_frame();
}

/// # Safety
/// The caller gives the block up.
#[inline(never)]
unsafe fn realloc(pointer: *mut u8, layout: Layout, size: usize, options: &Options) -> *mut u8 {
    // SAFETY: the caller vouches for it.
    let address = unsafe { reallocate(pointer.expose_provenance(), layout, size, here(options)) };
    keep_frame();
    with_exposed_provenance_mut(address)
}

/// The functions by which Rust's calls come in.
pub(super) fn entrances() -> [usize; 4] {
    [alloc as *const (), alloc_zeroed as _, dealloc as _, realloc as _].map(<*const ()>::addr)
}

// SAFETY: the heap hands out aligned blocks that overlap no live one, and never unwinds.
unsafe impl GlobalAlloc for S2Alloc {
    #[inline(always)]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        alloc(layout.size(), layout.align(), &self.options)
    }

    #[inline(always)]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        alloc_zeroed(layout.size(), layout.align(), &self.options)
    }

    #[inline(always)]
    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller gives the block up.
        unsafe { dealloc(pointer, layout.size(), layout.align()) }
    }

    #[inline(always)]
    unsafe fn realloc(&self, pointer: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller gives the block up.
        unsafe { realloc(pointer, layout, size, &self.options) }
    }
}
