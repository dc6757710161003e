//! s2alloc as a C library: `malloc` and its kin, C++'s operators, and the `s2alloc_` functions.
//!
//! The `release` and `checked` builds abort on panic, and so need neither `std` nor any library but libc.
#![cfg_attr(panic = "abort", no_std)]
#![deny(unsafe_code)]

mod api;
mod bad_alloc;
mod buffers;
mod compiled;
mod copies;
mod hook;
mod jemalloc;
mod library;
mod lsan;
mod operators;
#[cfg(panic = "abort")]
mod runtime;

#[used]
#[allow(unsafe_code)]
#[unsafe(link_section = ".init_array.00102")]
static LOAD: extern "C" fn() = {
    extern "C" fn load() {
        allocator::internal::c::start(&library::ALLOC);
        compiled::start();
        copies::start();
        buffers::start();
        allocator::internal::notes::for_check(allocator::internal::process_heap::is_ours());
        operators::choose_route();
    }
    load
};
