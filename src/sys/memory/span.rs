//! A view of heap memory that checks its bounds.
//!
//! A span is 16-byte aligned, a non-zero multiple of 16 bytes long, and mapped for its lifetime. Its
//! bytes belong to the program, so no Rust reference to them is ever made.

use core::marker::PhantomData;
use core::ops::Range;
use core::ptr::with_exposed_provenance_mut as pointer;

use crate::sys::{Isa, vector};

/// See the module.
#[derive(Clone, Copy)]
pub struct Span<'a> {
    start: usize,
    len: usize,
    mapping: PhantomData<&'a ()>,
}

impl<'a> Span<'a> {
    /// # Safety
    /// The range is heap memory as the module describes it.
    #[inline(always)]
    pub(in crate::sys) unsafe fn new(start: usize, len: usize) -> Self {
        Self { start, len, mapping: PhantomData }
    }

    /// The first byte's address.
    #[inline(always)]
    pub fn start(self) -> usize {
        self.start
    }

    /// The length in bytes.
    #[inline(always)]
    pub fn len(self) -> usize {
        self.len
    }

    /// The bytes in `range`, widened to multiples of 16 and cut off at the end; `None` if that leaves none.
    #[inline(always)]
    pub fn part(self, range: Range<usize>) -> Option<Self> {
        let (from, to) = (range.start & !15, (range.end.wrapping_add(15) & !15).min(self.len));
        (from < to).then(|| Self { start: self.start + from, len: to - from, ..self })
    }

    /// The 16-byte units from the one that holds byte `first` to the one that holds the byte `more` after
    /// that unit's start, if the span has them all.
    #[inline(always)]
    pub fn units(self, first: usize, more: u32) -> Option<Self> {
        let (from, len) = (first as u32 as usize & !15, (more as usize | 15) + 1);
        (from + len <= self.len).then(|| Self { start: self.start + from, len, ..self })
    }

    /// The last place at or before `at` where a whole word fits.
    #[inline(always)]
    pub fn word_place(self, at: usize) -> usize {
        at.min(self.len - 8)
    }

    /// The little-endian word at [`Self::word_place`].
    #[inline(always)]
    pub fn word(self, at: usize) -> u64 {
        // SAFETY: the word lies within the span.
        unsafe { pointer::<u64>(self.start + self.word_place(at)).read_unaligned() }
    }

    /// Writes the little-endian word at [`Self::word_place`].
    #[inline(always)]
    pub fn set_word(self, at: usize, value: u64) {
        // SAFETY: the word lies within the span.
        unsafe { pointer::<u64>(self.start + self.word_place(at)).write_unaligned(value) }
    }

    /// The byte at `at`, if the span reaches so far.
    pub fn byte(self, at: usize) -> Option<u8> {
        // SAFETY: the byte lies within the span.
        (at < self.len).then(|| unsafe { pointer::<u8>(self.start + at).read_volatile() })
    }

    /// Whether every byte is zero.
    #[inline(always)]
    pub fn is_zero<I: Isa>(self, _: I) -> bool {
        // SAFETY: the span is readable, and the `Isa` vouches for the CPU.
        unsafe { vector::is_zero::<I::Wide>(self.start, self.len) }
    }

    /// Whether every byte is zero, but for any of the aligned word that holds byte `at`.
    #[inline(always)]
    pub fn is_zero_but_for<I: Isa>(self, _: I, at: usize) -> bool {
        // SAFETY: the span is readable, and the `Isa` vouches for the CPU.
        unsafe { vector::is_zero_but_for::<I::Wide>(self.start, self.len, at & !7) }
    }

    /// Whether the first 64 bytes, or all if there are fewer, are zero.
    #[inline(always)]
    pub fn head_is_zero<I: Isa>(self, _: I) -> bool {
        // SAFETY: the span is readable, and the `Isa` vouches for the CPU.
        unsafe { vector::head_is_zero::<I::Wide>(self.start, self.len) }
    }

    /// Zeroes every byte, inline.
    #[inline(always)]
    pub fn wipe<I: Isa>(self, _: I) {
        // SAFETY: the span is writable, and the `Isa` vouches for the CPU.
        unsafe { vector::wipe::<I::Wide>(self.start, self.len) }
    }

    /// Zeroes exactly the bytes in `range` that lie within the span, by `memset`.
    #[inline]
    pub fn clear(self, range: Range<usize>) {
        let count = range.end.min(self.len).saturating_sub(range.start);
        if count != 0 {
            // SAFETY: the bytes lie within the span.
            unsafe { pointer::<u8>(self.start + range.start).write_bytes(0, count) }
        }
    }
}
