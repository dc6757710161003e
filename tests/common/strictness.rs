//! Tells from inside a Rust process whether its allocator has a quarantine, as `strict` does.

use std::hint::black_box;

/// Whether 4000 blocks in a row each avoided the slots of the eight before.
///
/// Without a quarantine, the chance of that is below 10^-50.
pub fn has_quarantine() -> bool {
    let mut recent = [0_usize; 8];
    (0..4000).all(|round| {
        let block = black_box(Box::new([1_u8; 1000]));
        let address = block.as_ptr().addr();
        let fresh = recent.iter().all(|old| old.abs_diff(address) >= 1000);
        recent[round % 8] = address;
        fresh
    })
}
