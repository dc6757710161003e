//! The checks in `free`, one by one.

mod attempts;
mod large;

use std::vec::Vec;

use crate::defence::Place;
use crate::heap::record::{Record, State};
use crate::heap::shadow::memory::{around, flip};
use crate::heap::shadow::{CALL, private_heap, take_reports};
use crate::heap::{Claim, Heap, Request, Resized};
use crate::options::{Options, Profile};
use crate::report::{Detail, Kind};
use crate::sys::Baseline;

const SIZE: usize = 100;

/// The block does not start where its slot does, so that its offset counts.
fn heap_with_block(profile: Profile) -> (&'static Heap, usize) {
    let heap = private_heap(&Options::new(profile), 1);
    let addresses = core::iter::repeat_with(|| heap.allocate(None, Request::new(SIZE), CALL).unwrap());
    (heap, addresses.take(40).find(|&address| heap.find(address).unwrap().span.start() != address).unwrap())
}

pub(super) fn kinds_reported() -> Vec<Kind> {
    take_reports().iter().map(|fault| fault.kind).collect()
}

#[test]
fn a_record_gives_a_size_only_if_it_is_live_untagged_and_at_that_very_offset() {
    for state in [State::Zero, State::Freed, State::Live, State::Tagged] {
        for offset in [0, 16, 32, 4096, (128 << 10) - 16] {
            for size in [0, 1, 8191, 8192, 64 << 10] {
                let record = Record::new(state, Place { offset, size });
                assert_eq!((record.state(), record.place()), (state, Place { offset, size }));
                for asked in (offset.saturating_sub(33)..offset + 34).chain([0, offset + (128 << 10)]) {
                    let expected = (state == State::Live && asked == offset).then_some(size);
                    assert_eq!(record.size_if_live_at(asked), expected, "{record:x?} at {asked}");
                }
            }
        }
    }
}

#[test]
fn the_quick_checks_pass_a_sound_block_and_nothing_else() {
    let (heap, address) = heap_with_block(Profile::Default);
    let found = heap.find(address).unwrap();
    let place = Place { offset: address - found.span.start(), size: SIZE };
    assert_eq!([found.place(address, None), found.place(address, Some(SIZE))], [Some(place); 2]);
    assert_eq!([found.place(address + 16, None), found.place(address, Some(SIZE + 1))], [None; 2]);
    assert!(found.intact_canary(Baseline, heap.key, place).is_some());
    found.span.clear(place.end()..place.end() + 1);
    assert!(found.intact_canary(Baseline, heap.key, place).is_none());
}

#[test]
fn in_strict_only_the_first_of_two_racing_frees_retires_the_block() {
    let (heap, address) = heap_with_block(Profile::Strict);
    let found = heap.find(address).unwrap();
    let (place, checks) = (found.record.place(), heap.checks(None, found.class));
    assert_eq!([(); 2].map(|()| found.retire(Baseline, heap.key, checks, place)), [true, false]);
    assert_eq!(found.slot.record().state(), State::Freed);
    assert!(heap.check_free_slot(found.slot, CALL));
}

#[test]
fn the_loser_of_a_race_reports_a_double_free_and_not_the_wiped_canary() {
    let (heap, address) = heap_with_block(Profile::Default);
    let found = heap.find(address).unwrap();
    heap.free(None, address, Claim::default(), CALL);
    heap.free_small(None, found, address, Claim::default(), CALL);
    assert_eq!(heap.verify(None, CALL), 0);
    assert_eq!(kinds_reported(), [Kind::DoubleFree]);
}

#[test]
fn only_the_start_of_a_freed_block_makes_a_double_free() {
    let (heap, address) = heap_with_block(Profile::Default);
    let unused = heap.find(address).unwrap().slot.grid().cells().find(|slot| slot.record() == Record::UNUSED);
    let free = |pointer| {
        heap.free(None, pointer, Claim::default(), CALL);
        kinds_reported()
    };
    assert_eq!(free(unused.unwrap().span().start()), [Kind::InvalidFree]);
    assert_eq!(free(address + 16), [Kind::InvalidFree]);
    assert_eq!(free(address), []);
    assert_eq!(free(address + 16), [Kind::InvalidFree]);
    assert_eq!(free(address), [Kind::DoubleFree]);
}

#[test]
fn an_overflow_and_a_wrong_size_are_both_reported_and_the_block_is_still_freed() {
    let (heap, address) = heap_with_block(Profile::Default);
    let found = heap.find(address).unwrap();
    found.span.clear(0..found.span.len());
    heap.free(None, address, Claim { size: Some(SIZE - 1), align: None }, CALL);
    assert_eq!(kinds_reported(), [Kind::Overflow, Kind::WrongSize]);
    assert_eq!((heap.size_of(address), heap.verify(None, CALL)), (None, 0));
}

#[test]
fn a_claim_is_wrong_if_the_size_differs_or_else_if_the_address_lacks_the_alignment() {
    for (size, align, detail) in [
        (None, None, None),
        (Some(SIZE), Some(64), None),
        (None, Some(0), None),
        (Some(SIZE + 1), None, Some(Detail::ClaimedSize(SIZE + 1))),
        (Some(SIZE), Some(128), Some(Detail::ClaimedAlignment(128))),
        (Some(0), Some(128), Some(Detail::ClaimedSize(0))),
    ] {
        assert_eq!(Claim { size, align }.mismatch(3 * 64, SIZE), detail, "{size:?}, {align:?}");
    }
}

#[test]
fn a_block_resized_in_place_is_freed_with_its_new_size() {
    let (heap, address) = heap_with_block(Profile::Default);
    assert_eq!(heap.resize(None, address, Claim::default(), SIZE - 1, CALL), Resized::To(address));
    heap.free(None, address, Claim { size: Some(SIZE - 1), align: None }, CALL);
    assert_eq!((kinds_reported(), heap.verify(None, CALL)), (Vec::new(), 0));
}

#[test]
fn an_aligned_block_is_freed_with_its_alignment() {
    let heap = private_heap(&Options::default(), 1);
    for address in [(); 8].map(|()| heap.allocate(None, Request::new(SIZE).aligned(1024), CALL).unwrap()) {
        heap.free(None, address, Claim { size: Some(SIZE), align: Some(1024) }, CALL);
    }
    assert_eq!(kinds_reported(), []);
}

#[test]
fn what_fast_leaves_in_a_freed_slot_does_not_reach_a_zeroed_block() {
    let heap = private_heap(&Options::new(Profile::Fast).entropy(1), 1);
    for _ in 0..32 {
        let address = heap.allocate(None, Request::new(SIZE).zeroed(true), CALL).unwrap();
        around(heap, address, |span, offset| {
            assert!((offset..offset + SIZE).all(|at| span.byte(at) == Some(0)));
            (offset..offset + SIZE).for_each(|at| flip(span, at, 0xff));
        });
        heap.free(None, address, Claim::default(), CALL);
    }
}

#[test]
fn a_block_that_replaces_one_a_little_smaller_can_double_in_place() {
    let heap = private_heap(&Options::default(), 1);
    let address = heap.allocate(None, Request::new(1000).replacing(990), CALL).unwrap();
    assert_eq!(heap.resize(None, address, Claim::default(), 2000, CALL), Resized::To(address));
}
