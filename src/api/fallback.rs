//! The public interface on a target that is not hardened. It is compiled in place of every layer but the options.

#[path = "checked.rs"]
mod checked;
#[path = "../features/report_hook/fields.rs"]
mod fields;
#[path = "../features/stats/totals.rs"]
mod totals;

pub use checked::Checked;
pub use fields::Report;
pub use totals::Stats;

use crate::options::{Options, Profile};

/// The allocator, which on this target forwards to `std::alloc::System`: see [`HARDENED`](crate::HARDENED).
#[derive(Debug, Default)]
pub struct S2Alloc {
    #[allow(dead_code, reason = "only `Debug` reads it")]
    options: Options,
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

/// Bare metal has no allocator to forward to.
#[cfg(not(target_os = "none"))]
#[allow(unsafe_code)]
mod forward {
    use std::alloc::{GlobalAlloc, Layout, System};

    // SAFETY: each call is `System`'s, under the same contract.
    unsafe impl GlobalAlloc for super::S2Alloc {
        #[inline]
        unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
            // SAFETY: the caller's promise.
            unsafe { System.alloc(layout) }
        }

        #[inline]
        unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
            // SAFETY: the caller's promise.
            unsafe { System.alloc_zeroed(layout) }
        }

        #[inline]
        unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
            // SAFETY: the caller's promise.
            unsafe { System.dealloc(pointer, layout) }
        }

        #[inline]
        unsafe fn realloc(&self, pointer: *mut u8, layout: Layout, size: usize) -> *mut u8 {
            // SAFETY: the caller's promise.
            unsafe { System.realloc(pointer, layout, size) }
        }
    }
}

/// Does nothing on this target, where Rust and C both use the system's allocator.
#[macro_export]
macro_rules! route_c_malloc {
    ($allocator:path) => {
        const _: fn() -> &'static $crate::S2Alloc = || &$allocator;
    };
}

pub fn set_hook(_: fn(&Report)) -> bool {
    false
}

/// What the public functions and `Checked` ask of the heap.
pub mod front {
    pub struct Naming;

    impl Naming {
        pub fn enter(_: u64) -> Self {
            Self
        }
    }

    pub fn verify() -> usize {
        0
    }

    pub fn stats() -> super::Stats {
        super::Stats::default()
    }

    pub fn trim() -> bool {
        false
    }

    pub fn set_heap_profile(_: usize) -> bool {
        false
    }

    pub fn write_heap_profile(_: &mut dyn FnMut(&[u8])) -> bool {
        false
    }

    #[cfg(feature = "symbols")]
    pub fn named_heap_profile() -> Option<std::vec::Vec<u8>> {
        None
    }

    pub fn sweep_now() -> bool {
        false
    }

    #[inline]
    pub fn tag(address: usize) -> usize {
        address
    }

    pub use tag as check_or_abort;
}
