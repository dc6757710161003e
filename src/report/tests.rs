use std::string::String;
use std::vec::Vec;

use super::repeats::Repeats;
use super::{Block, Call, Change, Detail, Entry, Fault, Kind, StackId, Text, words};

const BLOCK: Block = Block { address: 0x1000, size: 24, allocated: StackId(0), freed: StackId(0) };

fn changed(count: usize, given: &[Option<u8>]) -> Detail {
    Detail::Changed(Change { count, values: core::array::from_fn(|index| given.get(index).copied().flatten()) })
}

#[test]
fn a_report_says_what_was_found() {
    let cases = [
        (Kind::Overflow, 0x1018, changed(1, &[Some(0)]), "1 byte changed at offset 24, to 00"),
        (Kind::Overflow, 0x1018, changed(2, &[Some(1), None, Some(2)]), "2 bytes changed at offset 24, to 01 .. 02"),
        (Kind::WriteAfterFree, 0xfff, changed(9, &[Some(0xab)]), "9 bytes changed at offset -1, to ab and more"),
        (Kind::DoubleFree, 0x1000, Detail::None, "it had already been freed"),
        (Kind::InvalidFree, 0x1008, Detail::None, "the pointer is at offset 8, not at its start"),
        (Kind::WrongSize, 0x1000, Detail::ClaimedSize(16), "the caller gave its size as 16"),
        (Kind::WrongSize, 0x1000, Detail::ClaimedAlignment(64), "the caller gave its alignment as 64"),
        (Kind::BadAccess, 0x1004, Detail::Freed, "offset 4 was touched after the block was freed"),
        (Kind::BadAccess, 0x2000, Detail::None, "offset 4096 was touched, which is in a guard page"),
    ];
    for (kind, address, detail, expected) in cases {
        let mut text = String::new();
        words::finding(&mut text, &Fault::new(kind, address, Some(BLOCK)).with(detail), Entry::Free).unwrap();
        assert_eq!(text, std::format!("{}: block 0x1000 of 24 bytes: {expected}; noticed by free", kind.name()));
    }
}

#[test]
fn repeats_are_due_five_times_and_then_at_powers_of_ten() {
    let mut repeats = Repeats::new();
    let due: Vec<u64> = (0..2000)
        .filter_map(|index| {
            let block = Block { address: 0x1000 + 64 * index, size: 20 + index % 8, ..BLOCK };
            let tally = repeats.count(&Fault::new(Kind::Overflow, block.address, Some(block)), Entry::Free.into())?;
            tally.is_due().then_some(tally.count)
        })
        .collect();
    assert_eq!(due, [1, 2, 3, 4, 5, 10, 100, 1000]);
}

#[test]
fn the_noticing_stack_tells_bad_frees_apart_but_not_damage() {
    for (kind, distinct) in [(Kind::DoubleFree, 3), (Kind::Overflow, 1), (Kind::WriteAfterFree, 1)] {
        let mut repeats = Repeats::new();
        for stack in 1..=3 {
            repeats.count(&Fault::new(kind, 0, Some(BLOCK)), Call { entry: Entry::Free, stack: StackId(stack) });
        }
        assert_eq!(repeats.tallies().len(), distinct, "{kind:?}");
    }
}

#[test]
fn faults_that_find_no_room_are_still_counted() {
    let mut repeats = Repeats::new();
    for stack in 1..=1000 {
        repeats.count(&Fault::new(Kind::InvalidFree, 0, None), Call { entry: Entry::Free, stack: StackId(stack) });
    }
    assert!(repeats.others.count > 0);
    assert_eq!(repeats.tallies().len() as u64 + repeats.others.count, 1000);
}

#[test]
fn text_that_is_cut_keeps_its_ending() {
    let mut text = Text::<6>::new();
    text.push(b"too long to fit");
    text.end_with(b"\n");
    assert_eq!(text.bytes(), b"too l\n");
}
