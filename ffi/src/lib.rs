//! s2alloc as a C library: `malloc` and its kin, C++'s operators, and the `s2alloc_` functions.
//!
//! A release build aborts on panic, and so needs neither `std` nor any library but libc.
#![cfg_attr(panic = "abort", no_std)]

mod api;
mod operators;
#[cfg(panic = "abort")]
mod runtime;

use allocator::S2Alloc;
use allocator::internal::c;

static ALLOC: S2Alloc = S2Alloc::new();

allocator::route_c_malloc!(ALLOC);

struct Library;

impl c::Source for Library {
    #[inline(always)]
    fn allocator() -> &'static S2Alloc {
        &ALLOC
    }
}

#[used]
#[unsafe(link_section = ".init_array.00102")]
static LOAD: extern "C" fn() = {
    extern "C" fn load() {
        c::start(&ALLOC);
        operators::choose_route();
    }
    load
};
