//! Each defence on plain memory. `testing::leeway` gives the false-alarm rate of the tests of odds.

mod canary;
mod free_check;
mod offset;
mod random;

use std::boxed::Box;
use std::vec::Vec;

use super::changes;
use crate::report::Change;
use crate::sys::{MacKey, Mapping, Place, Readable, Span};

fn key(seed: u8) -> &'static MacKey {
    MacKey::from_secret([seed; 16]).unwrap()
}

/// A slot of zeros, 16 bytes into a page.
fn slot(len: usize) -> Span<'static> {
    Box::leak(Box::new(Mapping::new(16 + len).unwrap())).pages().span().part(16..16 + len).unwrap()
}

fn bytes(span: Span) -> Vec<u8> {
    (0..span.len()).filter_map(|at| span.byte(at)).collect()
}

fn flip(span: Span, at: usize, bits: u8) {
    span.set_word(at, span.word(at) ^ u64::from(bits) << (8 * (at - span.word_place(at))));
}

/// Makes the slot zero, but for a block at `place` whose every bit is set.
fn fill(span: Span, place: Place) {
    span.clear(0..span.len());
    (place.offset..place.end()).for_each(|at| flip(span, at, 0xff));
}

/// Every place that a block can have in a slot of `len` bytes.
fn places(len: usize) -> impl Iterator<Item = Place> {
    (0..len).step_by(16).flat_map(move |offset| (0..len - offset).map(move |size| Place { offset, size }))
}

#[test]
fn changes_are_counted_within_the_range_and_only_changed_bytes_are_shown() {
    let span = slot(32);
    assert_eq!(changes(span, 0..32, |_| Some(0)), None);
    [1, 4, 6, 7, 14, 16].into_iter().for_each(|at| flip(span, at, at as u8));
    let all_but_7 = |at| (at != 7).then_some(0);
    let values = [Some(4), None, Some(6), None, None, None, None, None];
    assert_eq!(changes(span, 2..16, all_but_7), Some((4, Change { count: 3, values })));
    let values = [Some(14), None, None, None, None, None, None, None];
    assert_eq!(changes(span, 8..16, all_but_7), Some((14, Change { count: 1, values })));
}
