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

    /// The place that this is inlined into, as the caller.
    #[inline(always)]
    fn here(&self) -> Caller<'_> {
        let (site, stack);
        // SAFETY: only reads two registers.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            asm!("lea {}, [rip]", "mov {}, rsp", out(reg) site, out(reg) stack, options(nomem, nostack, preserves_flags));
            #[cfg(target_arch = "aarch64")]
            asm!("adr {}, .", "mov {}, sp", out(reg) site, out(reg) stack, options(nomem, nostack, preserves_flags));
        }
        Caller { options: &self.options, site, stack }
    }
}

// A debug build compiles these here and not in the caller's crate, so that optimising this package alone is enough.
// SAFETY: the heap hands out aligned blocks that overlap no live one, and never unwinds.
unsafe impl GlobalAlloc for S2Alloc {
    #[cfg_attr(debug_assertions, inline(never))]
    #[cfg_attr(not(debug_assertions), inline)]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let (size, align) = (layout.size(), layout.align());
        with_exposed_provenance_mut(match align {
            ..=16 => front::malloc::<false>(size, self.here()),
            _ => front::allocate(Request::new(size).aligned(align), self.here()),
        })
    }

    #[cfg_attr(debug_assertions, inline(never))]
    #[cfg_attr(not(debug_assertions), inline)]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        let (size, align) = (layout.size(), layout.align());
        with_exposed_provenance_mut(match align {
            ..=16 => front::malloc::<true>(size, self.here()),
            _ => front::allocate(Request::new(size).aligned(align).zeroed(true), self.here()),
        })
    }

    #[cfg_attr(debug_assertions, inline(never))]
    #[cfg_attr(not(debug_assertions), inline)]
    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller gives the block up.
        front::free_sized(unsafe { Disowned::new(pointer.expose_provenance()) }, layout.size(), layout.align());
    }

    #[cfg_attr(debug_assertions, inline(never))]
    #[cfg_attr(not(debug_assertions), inline)]
    unsafe fn realloc(&self, pointer: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller gives the block up.
        with_exposed_provenance_mut(unsafe { reallocate(pointer.expose_provenance(), layout, size, self.here()) })
    }
}
