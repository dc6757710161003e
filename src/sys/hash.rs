//! A quick hash for tables. It has no key, so it defends nothing.

/// 2^64 over the golden ratio, whose multiples spread the most evenly.
const GOLDEN: u64 = 0x9e37_79b9_7f4a_7c15;

/// Adds a word to a hash, which starts at 0. The top bits are the best.
#[inline(always)]
pub fn mix(hash: u64, word: usize) -> u64 {
    (hash.rotate_left(29) ^ word as u64).wrapping_mul(GOLDEN)
}
