//! Randomized in-slot offsets: a block starts at any position that fits it and its canary.

use super::random::below;
use crate::sys::{ALIGNMENT, Readable, Span};

/// The largest block for a slot of `len` bytes. It leaves room for one canary byte, for `reserve`
/// percent of the slot and, unless that is 0, for a second position.
pub fn largest_in(len: usize, reserve: usize) -> Option<usize> {
    (len - (len * reserve).div_ceil(100).next_multiple_of(ALIGNMENT)).checked_sub(1)
}

/// The number of positions for `size` bytes and a canary byte in `len` bytes, at steps of `align`.
#[inline(always)]
pub fn positions(len: usize, size: usize, align: usize) -> usize {
    ((len - size - 1) >> align.trailing_zeros()) + 1
}

/// A uniform pick among the positions in `span` that meet `align`, a power of two from 16 up. The
/// span must have `align - 16` bytes more than one position takes.
#[inline(always)]
pub fn draw(random: u32, span: Span, size: usize, align: usize) -> usize {
    let first = span.start().wrapping_neg() & (align - ALIGNMENT);
    // This is `positions` times `align`. A span's length is a multiple of 16, which at that alignment leaves less to do.
    let room = span.len() - first - (size & !(ALIGNMENT - 1));
    let reach = if align == ALIGNMENT { room } else { ((room - 1) | (align - 1)) + 1 };
    first + (below(random, reach) & !(align - 1))
}
