//! The library's one allocator, and `malloc` and its kin on it.
#![allow(unsafe_code)]

use allocator::S2Alloc;
use allocator::internal::{LIBRARY_OPTIONS, c};

pub static ALLOC: S2Alloc = S2Alloc::with(LIBRARY_OPTIONS);

// The builds that abort on panic are the optimised ones.
allocator::route_c_malloc!(ALLOC, @optimised if panic = "abort");

/// Names [`ALLOC`] to the generic entry points.
pub struct Library;

impl c::NamesAllocator for Library {
    #[inline(always)]
    fn allocator() -> &'static S2Alloc {
        &ALLOC
    }
}

/// rustc lets a library export only the names of Rust's items, and the weak `__register_atfork` is none. The linker reads
/// this name as a pattern, which matches that one.
#[unsafe(export_name = "__register_atfork*")]
static EXPORT_PATTERN: u8 = 0;
