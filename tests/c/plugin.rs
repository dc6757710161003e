//! A Rust `cdylib` on `S2Alloc`, for `plugin_host.c` to load.

#[global_allocator]
static ALLOC: s2alloc::S2Alloc = s2alloc::S2Alloc::new();

/// Allocates enough for the thread to get a cache, and returns the digits in `0..count`.
#[unsafe(no_mangle)]
pub extern "C" fn count_digits(count: usize) -> usize {
    let numbers: Vec<String> = (0..count).map(|number| number.to_string()).collect();
    numbers.concat().len()
}
