//! A crate that depends on s2alloc as any user's would.

#[global_allocator]
static ALLOC: s2alloc::S2Alloc = s2alloc::S2Alloc::new();

fn main() {
    let excess = std::env::args().count() - 1;
    let mut block = vec![0u8; 24];
    // SAFETY: none, when there is an argument: that is the overflow to be reported.
    unsafe { block.as_mut_ptr().write_bytes(b'x', block.len() + excess) };
    std::hint::black_box(block);
}
