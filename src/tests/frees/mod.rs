//! The checks in `free`, one by one.

mod attempts;
mod large;

use std::vec::Vec;

use super::{kinds_reported, with_cache, without_cache};
use crate::heap::request::{Claim, Request, Resized};
use crate::heap::small::damage;
use crate::heap::small::sub_bag::LiveSlot;
use crate::options::{Options, Profile};
use crate::report::{Detail, Kind};
use crate::shadow::memory::{all_are, around, disown, flip};
use crate::shadow::{CALL, Thread};
use crate::sys::{Baseline, LONGEST_SLOT, Place, Record, SlotState};

const SIZE: usize = 100;

/// The block does not start where its slot does, so that its offset counts.
fn thread_with_block(profile: Profile) -> (Thread, usize) {
    let mut thread = with_cache(Options::new(profile));
    let address = thread.blocks(SIZE, 40).into_iter().find(|&address| thread.slot(address).start() != address);
    (thread, address.unwrap())
}

#[test]
fn a_record_gives_a_size_only_if_it_is_live_unwatched_and_at_that_very_offset() {
    for state in [SlotState::Zero, SlotState::Freed, SlotState::Live, SlotState::Watched] {
        for offset in [0, 16, 32, 4096, (128 << 10) - 16] {
            for size in [0, 1, 8191, 8192, 64 << 10] {
                let record = Record::new(state, Place { offset, size });
                assert_eq!((record.state(), record.place()), (state, Place { offset, size }));
                // No offset within a slot is longer.
                let near = offset.saturating_sub(33)..LONGEST_SLOT.min(offset + 34);
                for asked in near.chain([0, offset ^ (LONGEST_SLOT / 2), LONGEST_SLOT - 1]) {
                    let expected = (state == SlotState::Live && asked == offset).then_some(size);
                    assert_eq!(record.size_if_live_at(asked), expected, "{record:x?} at {asked}");
                }
            }
        }
    }
}

#[test]
fn the_quick_checks_pass_a_sound_block_and_nothing_else() {
    let (mut thread, address) = thread_with_block(Profile::Default);
    let (heap, place) = (thread.heap(), Place { offset: address - thread.slot(address).start(), size: SIZE });
    let mut claim = |pointer, size| {
        thread.with_this_thread(|own| own?.cache.find(Baseline, &mut disown(pointer), size).map(|live| live.place()))
    };
    assert_eq!([claim(address, None), claim(address, Some(SIZE))], [Some(place); 2]);
    assert_eq!([claim(address + 16, None), claim(address, Some(SIZE + 1))], [None; 2]);
    flip(heap, address + SIZE, 0x80);
    assert_eq!(claim(address, None), None);
}

#[test]
fn in_strict_only_the_first_of_two_racing_frees_retires_the_block() {
    let (thread, address) = thread_with_block(Profile::Strict);
    let (common, slot, mut pointers) = (thread.heap().common, thread.slot(address), [address; 2].map(disown));
    let claims = pointers.each_mut().map(|pointer| LiveSlot::find(slot.array(), pointer, false).unwrap());
    let [first, second] = claims.map(|live| thread.heap().small.retire(None, live, CALL));
    assert!(second.is_none());
    assert_eq!(kinds_reported(), [Kind::DoubleFree]);
    assert_eq!(slot.record().state(), SlotState::Freed);
    assert!(damage::check_free(common, &first.unwrap(), CALL));
}

#[test]
fn the_loser_of_a_race_reports_a_double_free_and_not_the_wiped_canary() {
    let (mut thread, address) = thread_with_block(Profile::Default);
    let slot = thread.slot(address);
    thread.free(address, Claim::default());
    assert!(damage::examine(thread.heap().common, slot, &mut disown(address), Claim::default(), CALL).is_none());
    assert_eq!((thread.verify(), kinds_reported()), (0, [Kind::DoubleFree].into()));
}

#[test]
fn only_the_start_of_a_freed_block_makes_a_double_free() {
    let (mut thread, address) = thread_with_block(Profile::Default);
    let unused = thread.slot(address).array().slots().find(|slot| slot.record() == Record::UNUSED);
    let mut free = |pointer| {
        thread.free(pointer, Claim::default());
        kinds_reported()
    };
    assert_eq!(free(unused.unwrap().start()), [Kind::InvalidFree]);
    assert_eq!(free(address + 16), [Kind::InvalidFree]);
    assert_eq!(free(address), []);
    assert_eq!(free(address + 16), [Kind::InvalidFree]);
    assert_eq!(free(address), [Kind::DoubleFree]);
}

#[test]
fn an_overflow_and_a_wrong_size_are_both_reported_and_the_block_is_still_freed() {
    let (mut thread, address) = thread_with_block(Profile::Default);
    around(thread.heap(), address, |bytes, _| bytes.fill(0));
    thread.free(address, Claim { size: Some(SIZE - 1), align: None });
    assert_eq!(kinds_reported(), [Kind::Overflow, Kind::WrongSize]);
    assert_eq!((thread.allocator.size_of(address), thread.verify()), (None, 0));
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
    let (mut thread, address) = thread_with_block(Profile::Default);
    assert_eq!(thread.resize(address, Claim::default(), SIZE - 1), Resized::To(address));
    thread.free(address, Claim { size: Some(SIZE - 1), align: None });
    assert_eq!((kinds_reported(), thread.verify()), (Vec::new(), 0));
}

#[test]
fn an_aligned_block_is_freed_with_its_alignment() {
    let mut thread = without_cache(Options::default());
    for address in [(); 8].map(|()| thread.allocate(Request::new(SIZE).aligned(1024)).unwrap()) {
        thread.free(address, Claim { size: Some(SIZE), align: Some(1024) });
    }
    assert_eq!(kinds_reported(), []);
}

#[test]
fn what_is_left_in_a_freed_slot_does_not_reach_a_zeroed_block() {
    for wipe_limit in [0, usize::MAX] {
        let mut thread = with_cache(Options::new(Profile::Fast).quarantine(0).wipe_limit(wipe_limit));
        for _ in 0..200 {
            let address = thread.allocate(Request::new(SIZE).zeroed(true)).unwrap();
            around(thread.heap(), address, |bytes, offset| {
                assert!(all_are(&bytes[offset..][..SIZE], 0));
                bytes[offset..][..SIZE].fill(0xff);
            });
            thread.free(address, Claim::default());
        }
    }
}

#[test]
fn a_block_that_replaces_one_a_little_smaller_can_double_in_place() {
    let mut thread = without_cache(Options::default());
    let address = thread.allocate(Request::new(1000).replacing(990)).unwrap();
    assert_eq!(thread.resize(address, Claim::default(), 2000), Resized::To(address));
}
