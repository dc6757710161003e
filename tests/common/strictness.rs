//! Tells from inside a Rust process whether its allocator has a quarantine as long as `strict`'s.

use std::hint::black_box;

/// Whether 4000 blocks in a row each avoided the slots of the 48 before, as they do with a quarantine of 64 KiB.
///
/// With one of 8 KiB or none, each block has a chance of over one in twenty to meet one.
/// That none does is rarer than 10^-50.
pub fn has_long_quarantine() -> bool {
    let mut recent = [0_usize; 48];
    (0..4000).all(|round| {
        let block = black_box(Box::new([1_u8; 1000]));
        let address = block.as_ptr().addr();
        let fresh = recent.iter().all(|old| old.abs_diff(address) >= 1000);
        recent[round % recent.len()] = address;
        fresh
    })
}
