//! Free block canaries: a free slot has known contents, which are checked before it is reused.
//!
//! They take two forms, alone or together. A wiped slot is all zero. A marked slot holds eight
//! bytes of a MAC somewhere in the block that was freed, which a write of zeros also disturbs.

use core::ops::Range;

use super::random::below;
use super::{block_mac, byte_of, changes};
use crate::report::Change;
use crate::sys::{Baseline, Isa, MacKey, Place, Readable, Record, SlotState, Span, page_size, prefetch};

/// No page is smaller than this.
const PAGE: usize = 4096;

/// Where a freed block gets its mark.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Marking {
    /// It gets none.
    None,
    /// In its first word.
    First,
    /// In a word that only the key predicts.
    Random,
}

/// What freeing leaves in a slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Form {
    /// Whether every byte but the mark is zero.
    pub wiped: bool,
    /// Where the mark is.
    pub marking: Marking,
}

impl Form {
    /// All zero, as a slot is that has never been used or whose pages have been released.
    pub const ZERO: Self = Self { wiped: true, marking: Marking::None };
}

/// What one free slot should hold.
#[derive(Clone, Copy)]
pub struct Contents<'a> {
    span: Span<'a>,
    wiped: bool,
    /// The mark's offset, a multiple of 8, and its value.
    mark: Option<(usize, u64)>,
}

impl<'a> Contents<'a> {
    /// The contents in `form` of a slot whose last block lay at `place`.
    #[inline(always)]
    pub fn of(isa: impl Isa, key: &MacKey, form: Form, span: Span<'a>, place: Place) -> Self {
        let mark = if form.marking == Marking::None {
            None
        } else {
            let [_, value] = block_mac(isa, key, span, place);
            let words = if form.marking == Marking::Random { place.size.div_ceil(8) } else { 0 };
            Some((place.offset + 8 * below(value as u32, words), value))
        };
        Self { span, wiped: form.wiped, mark }
    }

    /// What a free slot with this record should hold, in a class that leaves `form` in its slots.
    #[inline(always)]
    pub fn left_by(isa: impl Isa, key: &MacKey, form: Form, span: Span<'a>, record: Record) -> Self {
        // Apart, each arm knows its form when it is compiled.
        if form != Form::ZERO && record.state() == SlotState::Freed {
            Self::of(isa, key, form, span, record.place())
        } else {
            Self::of(isa, key, Form::ZERO, span, record.place())
        }
    }

    /// The mark's offset and value, if there is one.
    #[inline(always)]
    pub fn mark(self) -> Option<(usize, u64)> {
        self.mark
    }

    /// The contents in `form` of a slot whose [`Self::mark`] is known.
    #[inline(always)]
    pub fn with(span: Span<'a>, form: Form, mark: Option<(usize, u64)>) -> Self {
        Self { span, wiped: form.wiped, mark }
    }

    /// Leaves these contents in a slot whose block lay at `place`. The slack is not wiped, so that
    /// what an underflow left there is found later.
    #[inline(always)]
    pub fn write(self, isa: impl Isa, place: Place) {
        // The canary goes in any case: it must not be read from the next block.
        if self.wiped {
            self.span.wipe(isa, place.offset, place.end());
        } else {
            self.span.set_word(place.end(), 0);
        }
        if let Some((at, value)) = self.mark {
            self.span.set_word(at, value);
        }
    }

    /// [`Self::write`] for a block of many pages. Those that are zero already are only read, and so stay out
    /// of memory if the program never touched them.
    pub fn write_sparsely(self, isa: impl Isa, place: Place) {
        if let Some(block) = self.span.part(place.offset..place.end()).filter(|_| self.wiped) {
            wipe_touched(isa, block);
        }
        Self { wiped: false, ..self }.write(isa, place);
    }

    /// Asks the CPU for all that [`Self::head_is_intact`] reads.
    #[inline(always)]
    pub fn prefetch_head(self) {
        prefetch(self.span.start());
        prefetch(self.span.start() + self.span.len().min(64) - 1);
        if let Some((at, _)) = self.mark {
            prefetch(self.span.start() + at);
        }
    }

    /// Whether the slot is as it was left.
    #[inline(always)]
    pub fn is_intact(self, isa: impl Isa) -> bool {
        match self.mark {
            None => self.span.is_zero(isa),
            Some((at, value)) => self.span.word(at) == value && (!self.wiped || self.span.is_zero_but_for(isa, at)),
        }
    }

    /// Whether the mark and the slot's first 64 bytes are as they were left.
    #[inline(always)]
    pub fn head_is_intact(self, isa: impl Isa) -> bool {
        match self.mark {
            None => self.span.head_is_zero(isa),
            Some((at, value)) => {
                self.span.word(at) == value && (!self.wiped || self.span.head_is_zero_but_for(isa, at))
            }
        }
    }

    /// Takes the mark away, before the slot is handed out.
    #[inline(always)]
    pub fn erase_mark(self) {
        if let Some((at, _)) = self.mark {
            self.span.set_word(at, 0);
        }
    }

    /// What has changed.
    pub fn damage(self) -> Option<(usize, Change)> {
        let marked = |at| self.mark.and_then(|(start, value)| byte_of(value, start, at));
        changes(self.span, 0..self.span.len(), |at| marked(at).or(self.wiped.then_some(0)))
    }
}

/// The offset of the first whole page of `span` that is all zero, and so has probably never been touched.
pub fn first_zero_page(span: Span) -> Option<usize> {
    let (page, first) = (page_size(), span.start().wrapping_neg() % page_size());
    let is_zero =
        |at: usize| span.part(at..at + page).is_some_and(|it| it.head_is_zero(Baseline) && it.is_zero(Baseline));
    (first..span.len().checked_sub(page - 1)?).step_by(page).find(|&at| is_zero(at))
}

/// Zeroes `span` without writing to any page whose part of it is zero already.
pub fn wipe_touched(isa: impl Isa, span: Span) {
    // Neighbouring pages are wiped together, which is quicker.
    let (mut dirty, mut at) = (0, 0);
    while at < span.len() {
        let end = at + PAGE - (span.start() + at) % PAGE;
        if span.part(at..end).is_some_and(|page| page.head_is_zero(isa) && page.is_zero(isa)) {
            span.clear(dirty..at);
            dirty = end;
        }
        at = end;
    }
    span.clear(dirty..at);
}

/// Zeroes exactly `range` of `span`, as [`wipe_touched`] does.
pub fn wipe_range(span: Span, range: Range<usize>) {
    let inner = range.start.next_multiple_of(16)..range.end & !15;
    let Some(part) = span.part(inner.clone()) else { return span.clear(range) };
    span.clear(range.start..inner.start);
    wipe_touched(Baseline, part);
    span.clear(inner.end..range.end);
}
