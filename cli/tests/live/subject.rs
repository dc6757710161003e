//! A Rust program that holds one block of its own heap and one of C's, until its input ends.

use std::ffi::{c_int, c_void};
use std::hint::black_box;

#[global_allocator]
static ALLOC: s2alloc::S2Alloc = s2alloc::S2Alloc::new();

const PR_SET_PTRACER: c_int = 0x5961_6d61;

unsafe extern "C" {
    safe fn malloc(size: usize) -> *mut c_void;
    fn prctl(option: c_int, ...) -> c_int;
}

#[inline(never)]
fn hoard() -> Vec<u8> {
    black_box(Vec::with_capacity(30_000_000))
}

fn main() {
    // SAFETY: this option takes no pointer.
    unsafe { prctl(PR_SET_PTRACER, usize::MAX, 0usize, 0usize, 0usize) };
    let _held = (hoard(), black_box(malloc(20_000_000)));
    println!("ready");
    std::io::stdin().read_line(&mut String::new()).unwrap();
}
