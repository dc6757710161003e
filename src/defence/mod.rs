//! The defences, each on plain memory: none knows where that memory came from.
#![forbid(unsafe_code)]

pub mod canary;
pub mod free_check;
pub mod offset;
pub mod random;
pub mod secrets;

use core::ops::Range;

use crate::report::Change;
use crate::sys::{Isa, MacKey, Place, Readable};

/// What a MAC is for. It fills the top byte of the message, so that no two uses share a value.
#[derive(Clone, Copy)]
enum Purpose {
    Block,
    Stream,
}

impl Purpose {
    #[inline(always)]
    fn label(self, value: usize) -> u64 {
        (self as u64) << 56 | value as u64
    }
}

/// The MAC of a block's address and size. One half is its canary, and the other its mark once it is freed.
#[inline(always)]
fn block_mac(isa: impl Isa, key: &MacKey, span: impl Readable, place: Place) -> [u64; 2] {
    key.mac(isa, (span.start() + place.offset) as u64, Purpose::Block.label(place.size))
}

/// The first byte in `range` that is not as `expected`, and what changed from there on.
#[cold]
pub fn changes(
    span: impl Readable,
    range: Range<usize>,
    expected: impl Fn(usize) -> Option<u8>,
) -> Option<(usize, Change)> {
    let changed =
        |at: usize| span.byte(at).filter(|&byte| range.contains(&at) && expected(at).is_some_and(|was| was != byte));
    let first = range.clone().find(|&at| changed(at).is_some())?;
    let count = (first..range.end).filter_map(changed).count();
    Some((first, Change { count, values: core::array::from_fn(|step| changed(first + step)) }))
}

/// The byte at `at` of a word that lies at `start`, if it lies there.
fn byte_of(word: u64, start: usize, at: usize) -> Option<u8> {
    word.to_le_bytes().get(at.checked_sub(start)?).copied()
}

#[cfg(test)]
mod tests;
