//! A static library with a Rust runtime of its own.

#[unsafe(no_mangle)]
extern "C" fn sum_in_rust(count: usize) -> usize {
    std::hint::black_box(Vec::from_iter(0..count)).into_iter().sum()
}
