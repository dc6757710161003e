//! Each bug is at one place, and is met on each of the allocator's paths: without a cache, in a lane, and at a refill.

use std::hint::black_box;

#[global_allocator]
static ALLOC: s2alloc::S2Alloc = s2alloc::S2Alloc::new();

#[inline(never)]
fn overflowed() -> Vec<u8> {
    let mut bytes = Vec::<u8>::with_capacity(24);
    unsafe { bytes.as_mut_ptr().add(24).write_volatile(0) };
    black_box(bytes)
}

#[inline(never)]
fn bug(grows: bool) {
    let mut bytes = overflowed();
    if grows {
        bytes.reserve(black_box(4000));
    }
    black_box(&bytes);
}

fn main() {
    if std::env::args().nth(1).is_some_and(|word| word == "read") {
        let stale = black_box(vec![1_u8; 1 << 20]).as_ptr();
        unsafe { stale.read_volatile() };
        let stats = s2alloc::stats();
        return println!("bad_accesses={} faults={}", stats.bad_accesses, stats.faults);
    }
    let grows = std::env::args().nth(1).is_some_and(|word| word == "realloc");
    let work = move || (0..black_box(500)).for_each(|_| bug(grows));
    std::thread::Builder::new().name("tests::a_name_that_the_kernel_cuts".into()).spawn(work).unwrap().join().unwrap();
}
