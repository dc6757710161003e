//! Puts the C libraries of a Rust program on s2alloc too. Here libc stands for any of them.
//!
//! ```sh
//! cargo run --release --example c_library               # a correct use of C's heap
//! cargo run --release --example c_library -- overflow   # C writes past a block that C allocated
//! ```

use std::ffi::CStr;
use std::hint::black_box;

#[global_allocator]
static ALLOC: s2alloc::S2Alloc = s2alloc::S2Alloc::new();

// Without this line, C code keeps libc's allocator, and the overflow below goes unnoticed.
s2alloc::route_c_malloc!(ALLOC);

fn main() {
    let suffix = if std::env::args().any(|argument| argument == "overflow") { c"!" } else { c"" };

    // SAFETY: the argument is a C string.
    let greeting = black_box(unsafe { libc::strdup(black_box(c"hello").as_ptr()) });
    assert!(!greeting.is_null(), "out of memory");
    // SAFETY: `greeting` is a live C string from `malloc`. It has no room for a suffix: that is the mistake.
    unsafe {
        libc::strcat(greeting, suffix.as_ptr());
        let size = libc::malloc_usable_size(greeting.cast());
        println!("C holds {:?} in a block of {size} bytes", CStr::from_ptr(greeting));
        libc::free(greeting.cast());
    }
}
