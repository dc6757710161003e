//! The canary: up to eight bytes of a MAC of a block's address and size, right after its last byte.
//!
//! Near the end of a slot fewer bytes fit. One word that ends no later than the slot holds them,
//! shifted so that the block's own bytes are not compared. The block must end before its slot does.

use core::ops::Range;

use super::{block_mac, byte_of, changes};
use crate::report::Change;
use crate::sys::{Baseline, Isa, MacKey, Place, Readable, Span, page_size};

/// The most bytes that a canary takes.
pub const LEN: usize = 8;
/// The most that a large block's takes.
pub const LONG_LEN: usize = 16;
/// Set in the first byte, so that neither NUL nor ASCII can match it.
const NOT_TEXT: u64 = 0x80;

/// One block's canary.
#[derive(Clone, Copy)]
pub struct Canary<M> {
    span: M,
    end: usize,
    value: u64,
}

impl<M: Readable> Canary<M> {
    /// The canary that belongs after the block at `place` in `span`.
    #[inline(always)]
    pub fn of(isa: impl Isa, key: &MacKey, span: M, place: Place) -> Self {
        let [mac, _] = block_mac(isa, key, span, place);
        Self { span, end: place.end(), value: mac | NOT_TEXT }
    }

    /// The bits of the word that belong to the block.
    #[inline(always)]
    fn shift(self) -> u32 {
        (self.end - self.span.word_place(self.end)) as u32 * 8
    }

    /// Whether the canary is as it was written.
    #[inline(always)]
    pub fn is_intact(self) -> bool {
        (self.span.word(self.end) ^ self.value.wrapping_shl(self.shift())).wrapping_shr(self.shift()) == 0
    }

    /// What changed in the canary, and beyond it too if the slack is known to be zero.
    pub fn damage(self, zero_slack: bool) -> Option<(usize, Change)> {
        changes(self.span, self.end..self.span.len(), |at| {
            byte_of(self.value, self.end, at).or(zero_slack.then_some(0))
        })
    }
}

impl<'a> Canary<Span<'a>> {
    /// Writes the canary after a new block, whose last bytes may become zero.
    #[inline(always)]
    pub fn write_new(self) {
        self.span.set_word(self.end, self.value.wrapping_shl(self.shift()));
    }

    /// Writes the canary, leaving the block's bytes as they are.
    #[inline(always)]
    pub fn write(self) {
        let kept = self.span.word(self.end) & !u64::MAX.wrapping_shl(self.shift());
        self.span.set_word(self.end, kept | self.value.wrapping_shl(self.shift()));
    }

    /// Zeroes the canary of the block at `place`, leaving the block's bytes as they are.
    #[inline(always)]
    pub fn erase(span: Span<'a>, place: Place) {
        Self { span, end: place.end(), value: 0 }.write();
    }

    /// Undoes an overflow, as far as the end of the span.
    pub fn repair(self) {
        self.span.clear(self.end..self.span.len());
        self.write();
    }
}

/// A large block's canary. It has up to 16 bytes, none of them NUL or ASCII, and so fills all that alignment leaves
/// before a guard: a string without an end then runs into that.
#[derive(Clone, Copy)]
pub struct LongCanary {
    bytes: [u8; LONG_LEN],
    /// The offset of the first.
    start: usize,
    /// The offset of a copy of the first eight.
    witness: Option<usize>,
}

/// The place of the witness of a block that ends at `end`: the last word of that page, unless the canary is there.
///
/// `madvise` zeroes a page-aligned block's canary along with the block, but also its witness. An overflow of zeros seldom
/// gets so far.
pub fn witness_after(end: usize) -> Option<Range<usize>> {
    let page_end = end.next_multiple_of(page_size());
    (end + LONG_LEN + LEN <= page_end).then(|| page_end - LEN..page_end)
}

impl LongCanary {
    /// The canary that belongs after the block at `place` in `span`.
    pub fn of(key: &MacKey, span: impl Readable, place: Place) -> Self {
        let [low, high] = block_mac(Baseline, key, span, place).map(|half| u128::from(half | 0x8080_8080_8080_8080));
        Self { bytes: (high << 64 | low).to_le_bytes(), start: place.end(), witness: None }
    }

    /// The same with a witness. See [`witness_after`].
    #[must_use]
    pub fn with_witness(self) -> Self {
        Self { witness: witness_after(self.start).map(|witness| witness.start), ..self }
    }

    /// The place of its witness.
    pub fn witness(self) -> Option<Range<usize>> {
        self.witness.map(|start| start..start + LEN)
    }

    /// What is left of it once `zeroed`, which runs from its start to the end of that page, has become zero.
    #[must_use]
    pub fn without(mut self, zeroed: Range<usize>) -> Self {
        self.bytes[..zeroed.len().min(LONG_LEN)].fill(0);
        Self { witness: None, ..self }
    }

    /// The byte that belongs at `at`, which is zero anywhere but in the canary and its witness.
    pub fn byte(self, at: usize) -> u8 {
        let in_witness = self.witness.map(|start| at.wrapping_sub(start)).filter(|&index| index < LEN);
        self.bytes.get(in_witness.unwrap_or(at.wrapping_sub(self.start))).copied().unwrap_or(0)
    }

    /// Writes as much of it as fits, leaving the block's bytes as they are.
    pub fn write(self, span: Span) {
        for at in (self.start..span.len().min(self.start + LONG_LEN)).chain(self.witness().unwrap_or_default()) {
            let shift = 8 * (at % 8);
            span.set_word(at & !7, span.word(at & !7) & !(0xff << shift) | u64::from(self.byte(at)) << shift);
        }
    }
}
