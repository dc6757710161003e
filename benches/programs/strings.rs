//! Allocation-heavy Rust, on s2alloc if that feature is on.

use std::hint::black_box;

#[cfg(feature = "s2alloc")]
#[global_allocator]
static ALLOC: s2alloc::S2Alloc = s2alloc::S2Alloc::new();

fn main() {
    for round in 0..100 {
        black_box(Vec::from_iter((0..5000).map(|number| "x".repeat(1 + (number + round) % 60))));
        (0..5000).for_each(|number| drop(black_box(Box::new(number))));
    }
}
