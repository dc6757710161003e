//! Threads that meet in one heap.

use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::vec::Vec;

use super::blocks::{self, Thread, reports};
use super::{cut_in_at_every_step, explore, race};
use crate::features::sweep::SweepTarget;
use crate::heap::Heap;
use crate::options::{Options, Profile};
use crate::report::Kind;

/// Slots of this size move between a cache and an arena two at a time.
const SMALL: usize = 6000;
const LARGE: usize = 100_000;
/// Each schedule has a heap of its own, which is never unmapped.
const SCHEDULES: usize = 120;

/// [`explore`], with a new heap of each profile.
fn in_each_profile(scenario: fn(&'static Heap)) {
    let strict = Options::new(Profile::Strict).quarantine(2 * SMALL);
    for options in [Options::new(Profile::Fast), Options::new(Profile::Default), strict] {
        explore(SCHEDULES, move || scenario(blocks::heap(options)));
    }
}

/// A thread that is set up before a race, and then lent to one of its bodies.
fn busy(heap: &'static Heap) -> Mutex<Thread> {
    Mutex::new(Thread::busy(heap, SMALL))
}

/// Ends the threads, and checks that nothing was reported and that every slot is back in an arena, once.
fn assert_all_returned<const N: usize>(heap: &'static Heap, threads: [Mutex<Thread>; N]) {
    threads.into_iter().for_each(|thread| thread.into_inner().unwrap().exit());
    let mut last = Thread::quiet(heap);
    assert_eq!(last.verify(), 0);
    last.trim();
    assert_eq!(reports(), []);
    assert_eq!((heap.stats().live_blocks, heap.live()), (0, 0));
    assert_eq!(heap.free_slots(), heap.rows().map(|row| row.slots).sum());
}

#[test]
fn blocks_freed_by_other_threads_return_to_their_arenas() {
    in_each_profile(|heap| {
        let threads = [busy(heap), busy(heap), Mutex::new(Thread::quiet(heap))];
        let made = threads.each_ref().map(|thread| [SMALL; 8].map(|size| thread.lock().unwrap().calloc(size)));
        let work = |me: usize| {
            let mut thread = threads[me].lock().unwrap();
            made[(me + 1) % 3].iter().for_each(|&address| thread.free(address));
            thread.churn(6, SMALL);
        };
        race([&|| work(0), &|| work(1), &|| work(2)]);
        assert_all_returned(heap, threads);
    });
}

#[test]
fn pages_are_released_only_under_slots_that_nobody_has_taken() {
    in_each_profile(|heap| {
        let threads = [busy(heap), busy(heap)];
        let work = |me: usize| {
            let mut thread = threads[me].lock().unwrap();
            for _ in 0..2 {
                thread.churn(6, SMALL);
                thread.trim();
            }
        };
        race([&|| work(0), &|| work(1), &|| Thread::quiet(heap).churn(6, SMALL)]);
        assert_all_returned(heap, threads);
    });
}

#[test]
fn an_emptied_sub_bag_passes_to_another_arena_only_after_its_pages_have_gone() {
    /// A sub-bag has few slots of this size, so a few blocks need another.
    const SIZE: usize = 60_000;
    const TAKEN: usize = 9;
    static SLOTS_CUT: Mutex<BTreeSet<usize>> = Mutex::new(BTreeSet::new());
    cut_in_at_every_step(|| {
        let heap = blocks::heap(Options::new(Profile::Fast).guard_rate(0));
        // Each refills from an arena of its own.
        let [taker, giver] = [(); 2].map(|()| Mutex::new(Thread::busy(heap, SIZE)));
        giver.lock().unwrap().churn(4, SIZE);
        let taken = Mutex::new([0; TAKEN]);
        let take = || *taken.lock().unwrap() = [SIZE; TAKEN].map(|size| taker.lock().unwrap().calloc(size));
        race([&|| giver.lock().unwrap().trim(), &take]);
        SLOTS_CUT.lock().unwrap().insert(heap.rows().map(|row| row.slots).sum());
        taken.into_inner().unwrap().into_iter().for_each(|address| taker.lock().unwrap().free(address));
        assert_all_returned(heap, [giver, taker]);
    });
    // A taker that comes late enough gets the giver's sub-bag, where an early one has another cut.
    assert!(SLOTS_CUT.lock().unwrap().len() > 1, "no sub-bag changed arenas");
}

#[test]
fn the_caches_of_ending_threads_pass_to_starting_ones_with_every_slot() {
    in_each_profile(|heap| {
        // More end than are kept warm, so some caches are emptied on the way.
        let ending = [(); 7].map(|()| busy(heap));
        let end = |first: usize| ending[first..].iter().step_by(2).for_each(|thread| thread.lock().unwrap().exit());
        let start = || {
            let mut thread = Thread::busy(heap, SMALL);
            let kept = thread.calloc(SMALL);
            thread.exit();
            // As a TLS destructor that runs after ours would.
            thread.free(kept);
        };
        race([&|| end(0), &|| end(1), &start, &start, &|| assert_eq!(Thread::quiet(heap).verify(), 0)]);
        assert_all_returned(heap, ending);
    });
}

#[test]
fn freezing_the_heap_for_a_fork_never_deadlocks() {
    in_each_profile(|heap| {
        let threads = [busy(heap), busy(heap)];
        let fork = || {
            heap.freeze();
            // As another fork handler would.
            Thread::quiet(heap).churn(4, SMALL);
            heap.thaw(None, false);
        };
        let work = |me: usize, size: usize| {
            let mut thread = threads[me].lock().unwrap();
            thread.churn(4, size);
            thread.verify();
            thread.trim();
            thread.exit();
        };
        race([&fork, &|| work(0, SMALL), &|| work(1, LARGE)]);
        assert_all_returned(heap, threads);
    });
}

#[test]
fn verify_finds_nothing_in_blocks_that_are_changing_hands() {
    in_each_profile(|heap| {
        let threads = [busy(heap), busy(heap)];
        let work = |me: usize, size: usize, grown: usize| {
            let mut thread = threads[me].lock().unwrap();
            for _ in 0..3 {
                let address = thread.calloc(size);
                let address = thread.realloc(address, size - 100);
                let address = thread.realloc(address, grown);
                thread.free(address);
            }
        };
        let verify = || (0..3).for_each(|_| assert_eq!(Thread::quiet(heap).verify(), 0));
        race([&|| work(0, SMALL, SMALL), &|| work(1, LARGE, 3 * LARGE), &verify]);
        assert_all_returned(heap, threads);
    });
}

#[test]
fn verify_finds_an_overflow_while_other_blocks_change_hands() {
    in_each_profile(|heap| {
        let thread = busy(heap);
        blocks::overflow(thread.lock().unwrap().calloc(SMALL));
        race([&|| thread.lock().unwrap().churn(6, SMALL), &|| assert_eq!(Thread::quiet(heap).verify(), 1)]);
        assert_eq!(reports(), [Kind::Overflow]);
    });
}

/// Has a thread with a cache and one without free the same block at once, and answers with the reports.
fn free_twice_at_once(profile: Profile, size: usize) -> (&'static Heap, Mutex<Thread>, Vec<Kind>) {
    let heap = blocks::heap(Options::new(profile));
    let thread = busy(heap);
    let address = thread.lock().unwrap().calloc(size);
    blocks::disown(address);
    race([&|| thread.lock().unwrap().free_unchecked(address), &|| Thread::quiet(heap).free_unchecked(address)]);
    (heap, thread, reports())
}

#[test]
fn racing_double_frees_give_exactly_one_report_in_strict_and_for_large_blocks() {
    for (profile, size) in [(Profile::Strict, SMALL), (Profile::Default, LARGE)] {
        explore(4 * SCHEDULES, move || {
            let (heap, thread, reports) = free_twice_at_once(profile, size);
            assert_eq!(reports, [Kind::DoubleFree]);
            assert_all_returned(heap, [thread]);
        });
    }
}

/// This is the control for the test above: the same schedules do reach the race.
#[test]
fn without_the_compare_and_swap_racing_double_frees_can_both_pass() {
    let missed = Arc::new(AtomicUsize::new(0));
    let count = Arc::clone(&missed);
    explore(4 * SCHEDULES, move || {
        let (_, _, reports) = free_twice_at_once(Profile::Default, SMALL);
        count.fetch_add(reports.is_empty().into(), Relaxed);
    });
    assert_ne!(missed.load(Relaxed), 0);
}
