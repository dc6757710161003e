//! What the heap does between calls: trimming, keeping bins small, and sending slots home.

use std::collections::BTreeSet;
use std::vec::Vec;

use super::{is_at_home, kinds_reported, quiet, seated};
use crate::heap::Retired;
use crate::heap::request::Request;
use crate::heap::small::checks;
use crate::heap::small::class::LARGEST_SMALL;
use crate::options::Options;
use crate::report::Kind;
use crate::shadow::memory::{disown, flip};
use crate::shadow::{CALL, Thread};
use crate::sys::atomic::Relaxed;
use crate::sys::bits::ones;

const SIZE: usize = 100;

#[test]
fn trimming_releases_the_pages_that_were_faulted_in_ahead_of_a_growing_heap() {
    let mut thread = seated(Options::default());
    for _ in 0..20 {
        thread.blocks(200, 777);
        thread.trim();
        for sub_bag in thread.heap().small.directory.every() {
            let mut resident = ones(sub_bag.resident.load(Relaxed));
            assert!(resident.all(|page| !sub_bag.holds_all(sub_bag.slots_on(page..page + 1))));
        }
    }
}

/// Keeps each class of blocks below `end` bytes busy in turn, and answers with the most bytes that the bins held.
fn work_every_class(thread: &mut Thread, end: usize) -> usize {
    let classes = &thread.heap().common.classes;
    let held_after = |size: usize| {
        let blocks = thread.blocks(size, ((1 << 20) / size).min(2500));
        thread.free_all(blocks);
        thread.held().iter().map(|slot| slot.array().stride()).sum()
    };
    (0..end).filter(|&size| classes.of(size) != classes.of(size + 1)).map(held_after).max().unwrap()
}

/// One of so many threads that have caches.
fn one_of(threads: usize) -> Thread {
    let thread = seated(Options::default());
    (1..threads).for_each(|_| _ = Thread::seated(thread.allocator));
    thread
}

#[test]
fn what_a_threads_bins_hold_is_bounded_in_bytes_over_all_classes() {
    let [alone, in_a_crowd] = [1, 64].map(|threads| work_every_class(&mut one_of(threads), LARGEST_SMALL + 1));
    assert!((192 << 10..=1 << 20).contains(&alone), "{alone}");
    assert!((1..=192 << 10).contains(&in_a_crowd), "{in_a_crowd}");
}

#[test]
fn idle_bins_make_room_for_a_class_that_is_busy() {
    let thread = &mut one_of(64);
    work_every_class(thread, 2000);
    let has_trays = |thread: &mut Thread, calls| {
        (0..calls).any(|_| {
            thread.cycle(3000);
            thread.try_allocate(Request::new(3000)).is_some()
        })
    };
    assert!(!has_trays(thread, 50) && has_trays(thread, 20_000));
}

/// The two rights to one slot that racing frees leave in a profile that does not catch them at once.
fn race(thread: &mut Thread) -> [Retired; 2] {
    let address = thread.block(SIZE);
    let (sub_bag, mut pointers) = (thread.slot(address).array(), [address; 2].map(disown));
    let claims = pointers.each_mut().map(|pointer| sub_bag.claim(pointer, false).unwrap());
    claims.map(|live| Retired::Small(checks::retire_slowly(thread.heap().common, live).unwrap()))
}

/// A slot outlasts 10,000 picks in the window less than once in 10^60.
#[test]
fn a_slot_that_racing_frees_have_both_kept_is_one_double_free_and_serves_one_block() {
    let thread = &mut quiet(Options::default());
    let later = thread.blocks(SIZE, thread.plan(SIZE).quarantine as usize);
    race(thread).into_iter().for_each(|slot| thread.heap().recycle(None, slot, CALL));
    thread.free_all(later);
    let blocks = thread.blocks(SIZE, 10_000);
    assert_eq!(BTreeSet::from_iter(blocks.iter().map(|&address| thread.slot(address).start())).len(), blocks.len());
    assert_eq!((thread.verify(), kinds_reported()), (0, [Kind::DoubleFree].into()));
}

#[test]
fn a_slot_that_comes_home_twice_is_one_double_free_even_if_its_sub_bag_has_left_the_arena() {
    for has_left in [false, true] {
        let thread = &mut quiet(Options::default());
        for slot in race(thread) {
            thread.heap().recycle(None, slot, CALL);
            if has_left {
                thread.trim();
            }
        }
        thread.trim();
        thread.churn(SIZE, 1000);
        assert_eq!((thread.verify(), kinds_reported()), (0, [Kind::DoubleFree].into()));
    }
}

/// A fifth or more of the reserve's slots go home for each 4,096 picks, so one stays less than once in 10^20.
#[test]
fn slots_of_another_arena_are_checked_and_sent_home_though_frees_and_picks_are_in_balance() {
    let ours = &mut seated(Options::default());
    ours.churn(SIZE, 100);
    let address = Thread::seated(ours.allocator).block(SIZE);
    let slot = ours.slot(address);
    ours.free_all([address]);
    assert!(ours.held().contains(&slot));

    // The patrol does not look this far into a slot.
    flip(ours.heap(), address + SIZE - 1, 1);
    ours.churn(SIZE, 10_000);
    assert_eq!(kinds_reported(), [Kind::WriteAfterFree]);
    let mut rounds = (0..250).map(|_| ours.churn(SIZE, 4096));
    assert!(rounds.any(|()| is_at_home(slot)));
    assert_eq!(kinds_reported(), Vec::new());
}
