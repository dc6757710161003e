//! Three planted bugs. A comment names each line that a report must lead to.

use std::hint::black_box;

#[cfg(feature = "global")]
#[global_allocator]
static ALLOC: s2alloc::S2Alloc = s2alloc::S2Alloc::new();

#[inline(never)]
fn overflow(len: usize) {
    let mut bytes = Vec::<u8>::with_capacity(len); // overflow: allocated
    unsafe { black_box(bytes.as_mut_ptr()).add(len).write_volatile(7) }; // overflow: accessed
    drop(bytes); // overflow: noticed
    black_box(());
}

#[inline(never)]
fn double_free() {
    let mut first = Box::new([1u64; 5]); // double free: allocated
    let second = unsafe { Box::from_raw(black_box(&raw mut *first)) };
    drop(first); // double free: freed
    drop(second); // double free: noticed
    black_box(());
}

#[inline(never)]
fn write_after_free() {
    let mut text = "some text".repeat(black_box(30)); // write after free: allocated
    let alias = black_box(text.as_mut_ptr());
    drop(text); // write after free: freed
    // A plain store could equal the byte of a mark.
    unsafe { alias.write_volatile(alias.read_volatile() ^ b'x') }; // write after free: accessed
}

fn recurse(depth: usize) -> usize {
    if black_box(depth) == usize::MAX { 0 } else { black_box(recurse(depth + 1)) + 1 }
}

fn main() {
    match std::env::args().nth(1).as_deref() {
        Some("stack") => println!("{}", recurse(0)),
        Some("large") => {
            let mut large = vec![1u8; 1 << 20]; // bad access: allocated
            let alias = black_box(large.as_mut_ptr());
            drop(large); // bad access: freed
            unsafe { alias.write_volatile(2) }; // bad access: accessed
        }
        _ => {
            overflow(black_box(21));
            double_free();
            write_after_free();
            println!("done");
        }
    }
}
