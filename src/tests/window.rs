//! Windows and quarantines: what is picked, and what the patrol checks.

use std::collections::BTreeSet;
use std::vec::Vec;

use super::{EVERY_WAY, is_at_home, kinds_reported, reported, with_cache, without_cache};
use crate::heap::small::class::BATCH;
use crate::heap::small::quarantine::Quarantine;
use crate::heap::small::refill::take_one;
use crate::heap::small::sub_bag::{Batch, Slot};
use crate::options::{Options, Profile};
use crate::report::Kind;
use crate::shadow::memory::{around, flip};
use crate::shadow::{CALL, Thread};
use crate::sys::Record;
use crate::testing::assert_uniform;

/// Its slot is longer than the patrol's glance, and short enough to be checked though it has never been used.
const SIZE: usize = 90;
const PAST_THE_HEAD: usize = 96;

#[test]
fn each_pick_is_from_any_place_in_the_window_whatever_the_last_was() {
    for (profile, start) in
        [(Profile::Default, with_cache as fn(_) -> _), (Profile::Strict, with_cache), (Profile::Default, without_cache)]
    {
        let (thread, mut places): (&mut Thread, _) = (&mut start(Options::new(profile)), Vec::new());
        thread.churn(SIZE, 2000);
        let mut window = thread.window(SIZE);
        while places.len() < 100_000 {
            thread.cycle(SIZE);
            let now = thread.window(SIZE);
            // A call that refills picks twice, in an order that cannot be seen.
            let changed: Vec<_> = (0..now.len()).filter(|&place| now[place] != window[place]).collect();
            places.extend(changed.first().filter(|_| changed.len() == 1));
            window = now;
        }
        let eighth = |place: usize| 8 * place / window.len();
        assert_uniform(places.iter().copied(), window.len());
        for lag in 1..4 {
            assert_uniform(places.chunks_exact(4).map(|four| 8 * eighth(four[0]) + eighth(four[lag])), 64);
        }
    }
}

/// The patrol runs at refills, so a round may end up to a batch late.
#[test]
fn the_patrol_goes_round_the_window_in_256_picks() {
    for profile in [Profile::Default, Profile::Strict] {
        for start in [with_cache, without_cache] {
            let thread = &mut start(Options::new(profile));
            thread.blocks(SIZE, 3000);
            let window = thread.window(SIZE);
            window.iter().for_each(|slot| flip(thread.heap(), slot.start() + 56, 1));
            thread.blocks(SIZE, 256 + if thread.owner.is_some() { BATCH } else { 0 });
            assert_eq!(kinds_reported(), [Kind::WriteAfterFree].repeat(window.len()), "{profile:?}");
        }
    }
}

#[test]
fn in_strict_a_refill_checks_all_of_its_slots_neighbours_that_are_at_home() {
    let thread = &mut with_cache(Options::new(Profile::Strict));
    let (heap, mut blocks) = (thread.heap(), thread.blocks(SIZE, 6000));
    // Slots that are freed far apart in time then lie side by side.
    blocks.sort_by_key(|&address| thread.slot(address).index() % 4);
    thread.free_all(blocks.iter().copied().take(4500));
    thread.with_this_thread(|own| own.unwrap().cache.flush(CALL));
    let mut damaged = BTreeSet::new();
    for slot in blocks.iter().map(|&address| thread.slot(address)) {
        if is_at_home(slot) {
            flip(heap, slot.start() + PAST_THE_HEAD, 1);
            damaged.insert(slot.start());
        }
    }
    let (mut checked, mut seen) = (0, BTreeSet::from_iter(thread.held().into_iter().map(Slot::start)));
    for _ in 0..3000 {
        thread.block(SIZE);
        reported().iter().for_each(|(_, address)| assert!(damaged.remove(&(address - PAST_THE_HEAD))));
        for lent in thread.held().into_iter().filter(|slot| seen.insert(slot.start())) {
            for near in (lent.index().saturating_sub(2)..=lent.index() + 2).filter_map(|it| lent.array().slot(it)) {
                assert!(!damaged.contains(&near.start()), "a neighbour is still damaged");
                checked += usize::from(is_at_home(near) && near.record() != Record::UNUSED);
            }
        }
    }
    assert_ne!(checked, 0);
}

#[test]
fn in_strict_a_slot_is_checked_again_half_way_through_the_quarantine() {
    let thread = &mut with_cache(Options::new(Profile::Strict));
    let (len, mut blocks) = (thread.plan(SIZE).quarantine as usize, thread.blocks(SIZE, 6000));
    let start = thread.slot(blocks[0]).start();
    thread.free_all(blocks.drain(..1));
    thread.churn(SIZE, len / 4);
    flip(thread.heap(), start, 1);
    thread.churn(SIZE, len / 2);
    assert_eq!(reported(), [(Kind::WriteAfterFree, start)]);
}

/// A patrol that came at once would be ahead of any stale write.
#[test]
fn a_quarantine_of_any_length_patrols_each_slot_well_after_its_free() {
    for len in [4, 8, 24, 25, 100] {
        let slot_size = without_cache(Options::default()).class(SIZE).slot_size();
        let thread = &mut without_cache(Options::default().quarantine(len * slot_size));
        let blocks = thread.blocks(SIZE, 400);
        for group in blocks.chunks_exact(len) {
            let start = thread.slot(group[0]).start();
            thread.free_all([group[0]]);
            around(thread.heap(), start, |bytes, _| bytes[0] = 1);
            let is_found = |&address: &usize| {
                thread.free_all([address]);
                thread.block(SIZE);
                !reported().is_empty()
            };
            let age = 1 + group[1..].iter().position(is_found).expect("it leaves the quarantine unchecked");
            assert!(age >= (len / 2).min(8), "checked after {age} frees of {len}");
        }
    }
}

#[test]
fn a_window_is_full_whenever_a_block_comes_from_it() {
    for start in EVERY_WAY {
        let thread = &mut start(Options::default());
        for call in 0..3000 {
            thread.cycle(SIZE);
            assert_eq!(thread.window(SIZE).len(), usize::from(thread.plan(SIZE).window));
            if call % 1000 == 999 {
                thread.trim();
            }
        }
    }
}

fn addresses(batch: &Batch) -> Vec<usize> {
    batch.iter().flatten().map(|slot| slot.slot().start()).collect()
}

#[test]
fn after_a_run_of_frees_the_oldest_make_way_and_the_walk_goes_round_the_rest() {
    let thread = without_cache(Options::default());
    let mut slots: Vec<_> = (0..150).map(|_| take_one(&thread.heap().small, 0, thread.class(SIZE), CALL)).collect();
    let (freed, mut quarantine) = (addresses(&slots), Quarantine::new(120).unwrap());
    slots.chunks_mut(7).for_each(|batch| quarantine.admit(batch));
    assert_eq!((addresses(&slots[..120]), addresses(&slots[120..])), (Vec::new(), freed[..30].into()));
    assert_eq!(Vec::from_iter(quarantine.slots().map(|slot| slot.slot().start())), freed[30..]);
    let round = [&freed[120..], &freed[30..120]].concat();
    assert_eq!(Vec::from_iter((0..24).flat_map(|_| addresses(quarantine.walk(10)))), round.repeat(2));
}
