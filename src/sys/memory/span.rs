//! Heap memory, with its bounds checked: a [`Span`] that this thread has to itself, or a [`View`] of another's.
//!
//! Both are 16-byte aligned, a non-zero multiple of 16 bytes long, and mapped for their lifetimes. Each is
//! borrowed from whatever proves the right to it, and no Rust reference to the bytes is ever made.
#![allow(unsafe_code)]

use core::arch::asm;
use core::cell::Cell;
use core::marker::PhantomData;
use core::ops::Range;
use core::ptr::with_exposed_provenance_mut as pointer;

use crate::sys::{Baseline, Isa, Tuned, vector};

/// From this length a check is worth asking the CPU for its widest vectors.
const LONG: usize = 512;

/// Memory that can be read.
pub trait Readable: Copy {
    /// The first byte's address.
    fn start(self) -> usize;

    /// The length in bytes.
    fn len(self) -> usize;

    /// The little-endian word at [`Self::word_place`].
    fn word(self, at: usize) -> u64;

    /// The last place at or before `at` where a whole word fits.
    #[inline(always)]
    fn word_place(self, at: usize) -> usize {
        at.min(self.len() - 8)
    }

    /// Whether a range of whole words is zero.
    fn are_words_zero(self, range: Range<usize>) -> bool {
        (range.start / 8..range.end / 8).fold(0, |seen, word| seen | self.word(8 * word)) == 0
    }

    /// The byte at `at`, if there is one.
    fn byte(self, at: usize) -> Option<u8> {
        (at < self.len()).then(|| self.word(at & !7).to_le_bytes()[at & 7])
    }
}

/// Memory that its owner may be writing to meanwhile, and so is read only by the CPU's own loads.
#[derive(Clone, Copy)]
pub struct View<'a>(Span<'a>);

impl Readable for View<'_> {
    fn start(self) -> usize {
        self.0.start
    }

    fn len(self) -> usize {
        self.0.len
    }

    fn word(self, at: usize) -> u64 {
        let address = self.0.start + self.word_place(at);
        let word;
        // SAFETY: the word is mapped. A load in assembly may race, and gives some mix of old and new bytes.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            asm!("mov {}, [{}]", lateout(reg) word, in(reg) address, options(nostack, preserves_flags));
            #[cfg(target_arch = "aarch64")]
            asm!("ldr {}, [{}]", lateout(reg) word, in(reg) address, options(nostack, preserves_flags));
        }
        word
    }
}

impl Readable for Span<'_> {
    #[inline(always)]
    fn start(self) -> usize {
        self.start
    }

    #[inline(always)]
    fn len(self) -> usize {
        self.len
    }

    #[inline(always)]
    fn word(self, at: usize) -> u64 {
        // SAFETY: the word lies within the span.
        unsafe { pointer::<u64>(self.start + self.word_place(at)).read_unaligned() }
    }

    fn are_words_zero(self, range: Range<usize>) -> bool {
        let pairs = range.start.next_multiple_of(16)..range.end & !15;
        (range.len() < 8 || self.word(range.start) | self.word(range.end - 8) == 0)
            && self.part(pairs).is_none_or(|pairs| pairs.is_zero(Baseline))
    }
}

/// Memory to read and write. It cannot leave its thread.
#[derive(Clone, Copy)]
pub struct Span<'a> {
    start: usize,
    len: usize,
    right: PhantomData<&'a Cell<()>>,
}

impl<'a> Span<'a> {
    /// # Safety
    /// The range is heap memory as the module describes it, and this thread's alone unless only its view is used.
    #[inline(always)]
    pub(in crate::sys) unsafe fn new(start: usize, len: usize) -> Self {
        Self { start, len, right: PhantomData }
    }

    /// The same bytes, only to read.
    pub fn view(self) -> View<'a> {
        View(self)
    }

    /// The bytes in `range`, widened to multiples of 16 and cut off at the end; `None` if that leaves none.
    #[inline(always)]
    pub fn part(self, range: Range<usize>) -> Option<Self> {
        let (from, to) = (range.start & !15, (range.end.wrapping_add(15) & !15).min(self.len));
        (from < to).then(|| Self { start: self.start + from, len: to - from, ..self })
    }

    /// Writes the little-endian word at [`Readable::word_place`].
    #[inline(always)]
    pub fn set_word(self, at: usize, value: u64) {
        // SAFETY: the word lies within the span.
        unsafe { pointer::<u64>(self.start + self.word_place(at)).write_unaligned(value) }
    }

    /// Whether every byte is zero.
    #[inline(always)]
    pub fn is_zero<I: Isa>(self, _: I) -> bool {
        if !I::HAS_AES && self.len >= LONG && Tuned::get().is_some() {
            // SAFETY: the span is readable, and the CPU is tuned.
            return unsafe { vector::is_zero_if_tuned(self.start, self.len) };
        }
        // SAFETY: the span is readable, and the `Isa` vouches for the CPU.
        unsafe { vector::is_zero::<I::Wide>(self.start, self.len) }
    }

    /// Whether every byte is zero, but for any of the aligned word that holds byte `at`.
    #[inline(always)]
    pub fn is_zero_but_for<I: Isa>(self, _: I, at: usize) -> bool {
        // SAFETY: the span is readable, and the `Isa` vouches for the CPU.
        unsafe { vector::is_zero_but_for::<I::Wide>(self.start, self.len, at & !7) }
    }

    /// [`Self::head_is_zero`], but for any of the aligned word that holds byte `at`.
    #[inline(always)]
    pub fn head_is_zero_but_for<I: Isa>(self, _: I, at: usize) -> bool {
        // SAFETY: the span is readable, and the `Isa` vouches for the CPU.
        unsafe { vector::head_is_zero_but_for::<I::Wide>(self.start, self.len, at & !7) }
    }

    /// Whether the first 64 bytes, or all if there are fewer, are zero.
    #[inline(always)]
    pub fn head_is_zero<I: Isa>(self, _: I) -> bool {
        // SAFETY: the span is readable, and the `Isa` vouches for the CPU.
        unsafe { vector::head_is_zero::<I::Wide>(self.start, self.len) }
    }

    /// Whether all of `spans` start with `len` bytes of zeros, where that is from 32 to 64.
    #[inline(always)]
    pub fn heads_are_zero<I: Isa>(_: I, spans: [Self; 4], len: usize) -> bool {
        let [a, b, c, d] = spans;
        // No length is less than the bits that they share, which for one class is all of them.
        let is_within = (32..=64).contains(&len) && a.len & b.len & c.len & d.len >= len;
        // SAFETY: each span has so many bytes, and the `Isa` vouches for the CPU.
        is_within && unsafe { vector::heads_are_zero::<I::Wide>([a.start, b.start, c.start, d.start], len) }
    }

    /// Zeroes, inline, the bytes from `first` to the end of the word at [`Readable::word_place`]; 16 at least.
    #[inline(always)]
    pub fn wipe<I: Isa>(self, _: I, first: usize, last_word: usize) {
        if first <= self.len - 16 {
            let last = self.word_place(last_word).wrapping_sub(first + 8);
            // SAFETY: the bytes lie within the span, and the `Isa` vouches for the CPU.
            unsafe { vector::wipe::<I::Wide>(self.start + first, last) }
        }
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
