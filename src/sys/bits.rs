//! Sets of small numbers, as the bits of a word.

use core::ops::Range;

/// The places of the bits that are set.
#[inline(always)]
pub fn ones(mut bits: u64) -> impl Iterator<Item = usize> {
    core::iter::from_fn(move || {
        let lowest = (bits != 0).then(|| bits.trailing_zeros() as usize);
        bits &= bits.wrapping_sub(1);
        lowest
    })
}

/// The lowest `count` of the bits that are set.
#[inline(always)]
pub fn lowest(bits: u64, count: usize) -> u64 {
    if bits.count_ones() as usize <= count {
        return bits;
    }
    // A binary search for the longest low part that has no more.
    let below = |end: usize| bits & ((1 << end) - 1);
    let mut end = 0;
    for step in [32, 16, 8, 4, 2, 1] {
        end += if below(end + step).count_ones() as usize <= count { step } else { 0 };
    }
    below(end)
}

/// The bits in `range`, of those in a word.
#[inline]
pub fn mask(range: Range<usize>) -> u64 {
    let below = |end: usize| if end >= 64 { u64::MAX } else { (1 << end) - 1 };
    below(range.end) & !below(range.start)
}

/// The bits for `range` in one word of a longer bitmap.
#[inline]
pub fn within(word: usize, range: &Range<usize>) -> u64 {
    mask(range.start.saturating_sub(word * 64)..range.end.saturating_sub(word * 64))
}

/// The runs of bits that are set.
pub fn runs(mut bits: u64) -> impl Iterator<Item = Range<usize>> {
    core::iter::from_fn(move || {
        let start = ones(bits).next()?;
        let run = start..start + (bits >> start).trailing_ones() as usize;
        bits &= !mask(run.clone());
        Some(run)
    })
}
