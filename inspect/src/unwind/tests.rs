#![allow(unsafe_code)]
use core::hint::black_box;
use std::vec::Vec;

use proptest::collection::vec;
use proptest::prelude::*;

use super::eh_frame::{self, Function};
use super::frame::{Frame, UnwindRule, with_frame};
use super::rule;
use super::stack::{Registers, StackReader};
use crate::image;
use crate::os::stack::tests::depth_of;
use crate::os::workspace;
use crate::testing::seeded;

fn rule_of(frame: &Frame) -> UnwindRule {
    frame.code().with_image(|image| Some(frame.code().look_up(image).0)).unwrap()
}

#[test]
fn a_frame_moves_only_by_the_rule_for_its_own_address() {
    with_frame(|mut frame| {
        let first = rule_of(&frame);
        assert_eq!(frame.cross_signal(Some(&first)), None);
        assert_eq!(frame.step(&first), Some(()));
        assert_eq!(frame.step(&first), None);
        assert_eq!(frame.step(&rule_of(&frame)), Some(()));
    });
}

#[test]
fn looking_up_a_rule_fits_a_small_stack() {
    image::prepare();
    with_frame(|frame| {
        let depth = frame.code().with_image(|image| Some(depth_of(&mut || _ = black_box(frame.code().look_up(image)))));
        assert!(depth.is_some_and(|bytes| (1..3072).contains(&bytes)), "{depth:?}");
    });
}

#[test]
fn only_readable_words_are_read() {
    let (on_stack, on_heap) = (black_box([7usize]), std::vec![9usize]);
    let address = |words: &[usize]| words.as_ptr().expose_provenance();
    // SAFETY: the words that can be read outlive the reader.
    let mut memory = unsafe { StackReader::new() };
    assert_eq!(memory.word(address(&on_stack)), Some(7));
    assert_eq!(memory.word(address(&on_heap)), Some(9));
    let guard = address(workspace::zeroed::<[usize; 1]>().unwrap()) - 8;
    for wild in [0, 8, guard, address(&on_stack) + 1, 1 << 55, usize::MAX - 7] {
        assert_eq!(memory.word(wild), None, "{wild:#x}");
    }
}

/// An index, a common entry, and the entry of a function at 100..109 with these instructions.
fn table(code: &[u8]) -> Vec<u8> {
    let sp = if cfg!(target_arch = "x86_64") { 7 } else { 31 };
    [
        &[1, 0x1b, 0x03, 0x3b, 16, 0, 0, 0, 1, 0, 0, 0, 100, 0, 0, 0, 44, 0, 0, 0][..],
        &[20, 0, 0, 0, 0, 0, 0, 0, 1, b'z', b'R', 0, 1, 0x78, 16, 1, 0x1b, 0x0c, sp, 16, 0x80 | 16, 1, 0, 0],
        &[13 + code.len() as u8, 0, 0, 0, 28, 0, 0, 0, 48, 0, 0, 0, 9, 0, 0, 0, 0],
        code,
    ]
    .concat()
}

fn function(table: &[u8], pc: usize) -> Option<Function<'_>> {
    eh_frame::find(|at| (at < table.len()).then_some((0, table)), 0, pc)
}

proptest! {
    #![proptest_config(seeded(2000))]

    #[test]
    fn any_instructions_give_no_rule_or_one_that_goes_up_the_stack(
        code in vec(prop_oneof![0..0x18u8, any::<u8>()], 0..12),
        fp in 0..4096usize,
    ) {
        let (table, frame) = (table(&code), Registers { fp, link: 0, ..Registers::here() });
        // SAFETY: twelve bytes of instructions reach only this thread's stack, or pages that are never mapped.
        let mut memory = unsafe { StackReader::new() };
        let caller = rule::at(&function(&table, 108).unwrap(), 108).and_then(|step| step.apply(frame, &mut memory));
        prop_assert!(caller.is_none_or(|caller| caller.sp >= frame.sp));
    }

    #[test]
    fn a_damaged_table_gives_no_function_or_one_that_starts_before_the_address(place in 0..61usize, byte: u8) {
        let mut table = table(&[]);
        let start = |table: &[u8], pc| function(table, pc).map(|function| function.entry.initial_address());
        prop_assert_eq!([99, 100, 108, 109].map(|pc| start(&table, pc)), [None, Some(100), Some(100), None]);
        table[place] = byte;
        prop_assert!(start(&table, 104).is_none_or(|start| start <= 104));
    }
}
