//! LeakSanitizer's interface, for programs that call it. Without `leaks=on` it does nothing.
#![allow(unsafe_code)]

use core::ffi::{c_int, c_void};

use allocator::internal::{find_leaks, meant};

#[unsafe(no_mangle)]
extern "C" fn __lsan_ignore_object(pointer: *const c_void) {
    meant::keep(pointer.addr());
}

#[unsafe(no_mangle)]
extern "C" fn __lsan_disable() {
    meant::begin();
}

#[unsafe(no_mangle)]
extern "C" fn __lsan_enable() {
    meant::end();
}

/// All memory outside the heap is a root already. A region within it makes its block one.
#[unsafe(no_mangle)]
extern "C" fn __lsan_register_root_region(start: *const c_void, _len: usize) {
    meant::keep(start.addr());
}

#[unsafe(no_mangle)]
extern "C" fn __lsan_unregister_root_region(_start: *const c_void, _len: usize) {}

#[unsafe(no_mangle)]
extern "C" fn __lsan_do_leak_check() {
    find_leaks(true);
}

#[unsafe(no_mangle)]
extern "C" fn __lsan_do_recoverable_leak_check() -> c_int {
    find_leaks(false).into()
}
