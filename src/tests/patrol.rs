//! A write to a free slot is found though the slot is not reused.

use std::vec::Vec;

use super::{is_at_home, reported, with_cache};
use crate::heap::small::class::BATCH;
use crate::options::{Options, PROFILES, Profile};
use crate::report::Kind;
use crate::shadow::Thread;
use crate::shadow::memory::flip;

const WITH_QUARANTINE: [Profile; 3] = [Profile::Fast, Profile::Default, Profile::Strict];

/// Changes the byte at `address`, which must be reported within `most` steps.
#[track_caller]
fn assert_found(thread: &mut Thread, address: usize, most: usize, step: impl Fn(&mut Thread) -> usize) {
    flip(thread.heap(), address, 1);
    let reports = (0..most).find_map(|_| {
        step(thread);
        Some(reported()).filter(|reports| !reports.is_empty())
    });
    assert_eq!(reports, Some([(Kind::WriteAfterFree, address)].into()), "{:?}", thread.allocator.options());
}

/// Writes `depth` bytes into the slot that was freed last, and then only allocates, so that it stays in the quarantine.
#[track_caller]
fn assert_found_in_quarantine(profile: Profile, depth: usize, most: impl Fn(usize) -> usize) {
    const SIZE: usize = 200;
    let thread = &mut with_cache(Options::new(profile));
    thread.churn(SIZE, 2000);
    let (address, plan) = (thread.cycle(SIZE), thread.plan(SIZE));
    let slot = thread.slot(address);
    assert_found(thread, slot.start() + depth, most(plan.quarantine as usize), |thread| thread.block(SIZE));
    assert!(thread.quarantine(SIZE).contains(&slot), "{profile:?}: it has left the quarantine");
}

#[test]
fn a_write_to_the_head_of_a_slot_that_waits_in_quarantine_is_found_in_one_round() {
    for profile in WITH_QUARANTINE {
        let picks_a_step = if profile == Profile::Fast { 4 } else { 1 };
        assert_found_in_quarantine(profile, 63, |held| picks_a_step * (2 * held + 4 * BATCH));
    }
}

/// A round takes fewer than 700 picks and checks the slot whole once in 40 or more, so a miss is rarer than one in 10^15.
#[test]
fn a_write_deep_in_such_a_slot_is_found_in_the_end() {
    for profile in WITH_QUARANTINE {
        assert_found_in_quarantine(profile, 199, |_| 1_000_000);
    }
}

#[test]
fn while_blocks_come_and_go_a_write_is_found_before_its_slot_leaves_the_quarantine() {
    for profile in [Profile::Default, Profile::Strict] {
        let thread = &mut with_cache(Options::new(profile));
        thread.churn(8, 10_000);
        let address = thread.cycle(8);
        assert_found(thread, address, 2 * BATCH, |thread| thread.cycle(8));
        assert!(thread.quarantine(8).contains(&thread.slot(address)), "{profile:?}: it has left the quarantine");
    }
}

#[test]
fn a_write_to_a_slot_that_is_at_home_is_found_while_others_meet_the_demand() {
    const SIZE: usize = 600;
    for (_, profile) in PROFILES {
        let thread = &mut with_cache(Options::new(profile));
        // Every other block stays, so that no page is released.
        let freed: Vec<_> = thread.blocks(SIZE, 1000).into_iter().step_by(2).collect();
        thread.free_all(freed.iter().copied());
        thread.churn(SIZE, 1000);
        let address = freed.into_iter().rfind(|&address| is_at_home(thread.slot(address))).unwrap();
        assert_found(thread, address + SIZE - 1, 500_000, |thread| thread.cycle(SIZE));
        assert!(is_at_home(thread.slot(address)), "{profile:?}");
    }
}
