use std::string::String;
use std::vec::Vec;

use super::frames::signature;
use super::origin::Time;
use super::plain::Escaped;
use super::repeats::Repeats;
use super::{Block, Change, Detail, Edition, Entry, Family, Fault, Kind, NamedFrame, Occasion, Stacks, Text, words};

const BLOCK: Block = Block { address: 0x1000, size: 24 };

/// Stacks of one frame each, at these offsets of a file at this path; or of none, for 0.
struct Offsets(&'static str, [usize; 4]);

impl Stacks for Offsets {
    fn frames(&self, occasion: Occasion) -> impl Iterator<Item = NamedFrame> {
        let (path, offset) = (self.0.as_bytes(), self.1[occasion as usize]);
        let frame = NamedFrame { path, edition: &Edition::BuildId(b"id"), offset, is_system: false };
        let libc = NamedFrame { offset: path.len(), is_system: true, ..frame };
        (offset != 0).then_some([libc, frame]).into_iter().flatten()
    }

    fn start_in_allocator(&self) -> bool {
        false
    }
}

fn changed(count: usize, given: &[Option<u8>]) -> Detail {
    Detail::Changed(Change { count, values: core::array::from_fn(|index| given.get(index).copied().flatten()) })
}

#[test]
fn a_report_says_what_was_found() {
    let touched = Detail::Touched { is_freed: true, is_write: Some(false) };
    let families = Detail::Families(Family::Array, Family::Malloc);
    let cases = [
        (Kind::Overflow, 0x1018, changed(1, &[Some(0)]), "1 byte changed at offset 24, to 00"),
        (Kind::Overflow, 0x1018, changed(2, &[Some(1), None, Some(2)]), "2 bytes changed at offset 24, to 01 .. 02"),
        (Kind::WriteAfterFree, 0xfff, changed(9, &[Some(0xab)]), "9 bytes changed at offset -1, to ab and more"),
        (Kind::DoubleFree, 0x1000, Detail::None, "it had already been freed"),
        (Kind::InvalidFree, 0x1008, Detail::None, "the pointer is at offset 8, not at its start"),
        (Kind::WrongSize, 0x1000, Detail::ClaimedSize(16), "the caller gave its size as 16"),
        (Kind::WrongSize, 0x1000, Detail::ClaimedAlignment(64), "the caller gave its alignment as 64"),
        (Kind::BadAccess, 0x1004, touched, "offset 4 was touched after the block was freed, by a read"),
        (Kind::UseAfterFree, 0x1008, Detail::Write(1), "write of 1 byte at offset 8"),
        (Kind::MismatchedFree, 0x1000, families, "it came from new[], and was released by free"),
        (Kind::BadAccess, 0x2000, Detail::None, "offset 4096 was touched, which is in a guard page"),
    ];
    for (kind, address, detail, expected) in cases {
        let mut text = String::new();
        words::finding(
            &mut text,
            &Fault::new(kind, address, Some(BLOCK)).with(detail),
            Entry::Free,
            words::Redaction::Nothing,
        )
        .unwrap();
        assert_eq!(text, std::format!("{}: block 0x1000 of 24 bytes: {expected}; noticed by free", kind.name()));
    }
}

#[test]
fn repeats_are_due_five_times_and_then_at_powers_of_ten() {
    let mut repeats = Repeats::new();
    let due: Vec<u64> = (0..2000)
        .filter_map(|_| repeats.count(7, Kind::Overflow, Entry::Free).filter(|it| it.is_due()).map(|it| it.count))
        .collect();
    assert_eq!(due, [1, 2, 3, 4, 5, 10, 100, 1000]);
}

#[test]
fn the_noticing_stack_tells_faults_apart_unless_any_call_could_have_noticed() {
    for (kind, detail, allocated, counts) in [
        (Kind::DoubleFree, Detail::None, 1, true),
        (Kind::Overflow, Detail::Write(32), 1, true),
        (Kind::Overflow, changed(1, &[]), 1, false),
        (Kind::Overflow, changed(1, &[]), 0, true),
        (Kind::WriteAfterFree, changed(1, &[]), 0, false),
    ] {
        let fault = Fault::new(kind, 0, Some(BLOCK)).with(detail);
        let [one, other] =
            [1, 2].map(|noticed| signature(&fault, Entry::Free, &Offsets("a", [allocated, 0, 0, noticed]), false));
        assert_eq!(one != other, counts, "{kind:?}, {detail:?}");
    }
}

#[test]
fn a_signature_goes_by_neither_addresses_nor_paths_nor_libc() {
    let of = |path, block| {
        signature(&Fault::new(Kind::DoubleFree, 0, Some(block)), Entry::Free, &Offsets(path, [1, 2, 0, 3]), false)
    };
    assert_eq!(of("/a/server", BLOCK), of("/opt/b/server-2", Block { address: 0x9000, size: 500 }));
}

#[test]
fn any_bytes_become_one_line_of_text() {
    assert_eq!(std::format!("{}", Escaped(b"caf\xc3\xa9\n\x1b\\\xff\xc2\x85")), r"café\x0a\x1b\x5c\xff\xc2\x85");
}

#[test]
fn times_are_written_in_utc() {
    for (time, text) in [
        (0, "1970-01-01T00:00:00.000Z"),
        (951_868_799_999, "2000-02-29T23:59:59.999Z"),
        (4_107_542_400_000, "2100-03-01T00:00:00.000Z"),
    ] {
        assert_eq!(std::format!("{}", Time(time)), text);
    }
}

#[test]
fn faults_that_find_no_room_are_still_counted() {
    let mut repeats = Repeats::new();
    for stack in 1..=1000 {
        repeats.count(stack, Kind::InvalidFree, Entry::Free);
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
