//! The checks on a large block that is freed or resized.

use std::vec::Vec;

use super::{CALL, around, flip, kinds_reported, private_heap, take_reports};
use crate::defence::canary;
use crate::heap::{Claim, Heap, Request, Resized};
use crate::options::Options;
use crate::report::{Call, Kind, StackId};
use crate::sys::page_size;

/// Its canary ends three bytes short of a multiple of 16.
const SIZE: usize = (128 << 10) + 5;

/// A block with at least 32 bytes of slack on each side.
fn block(heap: &'static Heap) -> usize {
    let addresses = core::iter::repeat_with(|| heap.allocate(None, Request::new(SIZE), CALL).unwrap());
    addresses.take(20).find(|address| (32..page_size() - 64).contains(&(address % page_size()))).unwrap()
}

fn damage(heap: &Heap, block: usize, address: usize) {
    around(heap, block, |span, _| flip(span, address - span.start(), 1));
}

fn reported() -> Vec<(Kind, usize)> {
    take_reports().iter().map(|fault| (fault.kind, fault.address)).collect()
}

#[test]
fn only_the_start_of_a_freed_block_makes_a_double_free() {
    let heap = private_heap(&Options::default(), 1);
    let address = block(heap);
    let free = |pointer| {
        heap.free(None, pointer, Claim::default(), CALL);
        kinds_reported()
    };
    assert_eq!(free(address + 16), [Kind::InvalidFree]);
    assert_eq!(free(address), []);
    assert_eq!(free(address + 16), [Kind::InvalidFree]);
    assert_eq!(free(address), [Kind::DoubleFree]);
}

#[test]
fn a_double_free_names_the_stack_of_the_first() {
    let heap = private_heap(&Options::default(), 1);
    let address = block(heap);
    for stack in [StackId(1), StackId(2)] {
        heap.free(None, address, Claim::default(), Call { stack, ..CALL });
    }
    assert_eq!(take_reports()[0].block.unwrap().freed, StackId(1));
}

#[test]
fn free_finds_a_changed_byte_in_the_canary_or_the_rest_of_the_first_and_last_pages() {
    let heap = private_heap(&Options::default(), 1);
    let places: [fn(usize) -> usize; 7] = [
        |start| start - start % page_size(),
        |start| start - 1,
        |start| start + SIZE,
        |start| start + SIZE + canary::LEN - 1,
        |start| start + SIZE + canary::LEN,
        |start| (start + SIZE + canary::LEN).next_multiple_of(16),
        |start| (start + SIZE).next_multiple_of(page_size()) - 1,
    ];
    for place in places {
        let address = block(heap);
        damage(heap, address, place(address));
        heap.free(None, address, Claim::default(), CALL);
        assert_eq!((reported(), heap.size_of(address)), ([(Kind::Overflow, place(address))].into(), None));
    }
}

#[test]
fn free_finds_a_write_that_jumps_the_canary_and_fills_the_rest_of_its_16_bytes() {
    let heap = private_heap(&Options::default(), 1);
    let address = block(heap);
    let after = address + SIZE + canary::LEN;
    (after..after.next_multiple_of(16)).for_each(|at| damage(heap, address, at));
    heap.free(None, address, Claim::default(), CALL);
    assert_eq!(reported(), [(Kind::Overflow, after)]);
}

#[test]
fn a_resize_checks_and_repairs_the_canary_and_leaves_the_slack_to_free() {
    let heap = private_heap(&Options::default(), 1);
    let address = block(heap);
    let resize = || {
        assert_eq!(heap.resize(None, address, Claim::default(), 1, CALL), Resized::MustMove(SIZE));
        reported()
    };
    damage(heap, address, address + SIZE);
    assert_eq!(resize(), [(Kind::Overflow, address + SIZE)]);
    damage(heap, address, address - 1);
    assert_eq!(resize(), []);
    heap.free(None, address, Claim::default(), CALL);
    assert_eq!(reported(), [(Kind::Overflow, address - 1)]);
}

#[test]
fn a_wrong_size_is_reported_and_the_block_is_still_freed() {
    let heap = private_heap(&Options::default(), 1);
    let address = block(heap);
    heap.free(None, address, Claim { size: Some(SIZE - 1), align: None }, CALL);
    assert_eq!((reported(), heap.size_of(address)), ([(Kind::WrongSize, address)].into(), None));
}
