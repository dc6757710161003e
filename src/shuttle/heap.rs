//! Threads that meet in one heap.

use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::collections::BTreeSet;
use std::sync::Mutex;

use super::blocks::{self, LARGE, SCHEDULES, SMALL, Thread, assert_all_returned, in_each_profile, reports};
use super::{cut_in_at_every_step, explore, race};
use crate::front::general::Allocator;
use crate::heap::space::policy::Pressure;
use crate::options::{Options, Profile};
use crate::report::Kind;
use crate::shadow::CALL;

/// Has each thread free the blocks of the next, and then allocate.
fn pass_blocks_round(allocator: &'static Allocator, threads: [Thread; 3]) {
    let made = threads.each_ref().map(|thread| [SMALL; 12].map(|size| thread.calloc(size)));
    let work = |me: usize| {
        made[(me + 1) % 3].iter().for_each(|&address| threads[me].free(address));
        threads[me].churn(6, SMALL);
    };
    race([&|| work(0), &|| work(1), &|| work(2)]);
    assert_all_returned(allocator, threads);
}

#[test]
fn blocks_freed_by_other_threads_return_to_their_arenas() {
    in_each_profile(|allocator| {
        let busy = || Thread::busy(allocator, SMALL);
        pass_blocks_round(allocator, [busy(), busy(), Thread::without_cache(allocator)]);
    });
}

#[test]
fn blocks_freed_by_other_threads_return_to_their_contexts() {
    in_each_profile(|allocator| {
        let named = Thread::with_cache(allocator).in_context(1).warmed(SMALL);
        pass_blocks_round(
            allocator,
            [named, Thread::busy(allocator, SMALL), Thread::without_cache(allocator).in_context(2)],
        );
    });
}

#[test]
fn pages_are_released_only_under_slots_that_nobody_has_taken() {
    in_each_profile(|allocator| {
        let threads = [(); 2].map(|()| Thread::busy(allocator, SMALL));
        let work = |me: usize| {
            for _ in 0..2 {
                threads[me].churn(6, SMALL);
                threads[me].trim();
            }
        };
        race([&|| work(0), &|| work(1), &|| Thread::without_cache(allocator).churn(6, SMALL)]);
        assert_all_returned(allocator, threads);
    });
}

#[test]
fn an_emptied_sub_bag_passes_to_another_arena_only_after_its_pages_have_gone() {
    /// A sub-bag has few slots of this size, so a few blocks need another.
    const SIZE: usize = 60_000;
    const TAKEN: usize = 9;
    static SUB_BAGS_CUT: Mutex<BTreeSet<usize>> = Mutex::new(BTreeSet::new());
    cut_in_at_every_step(|| {
        let allocator = blocks::allocator(Options::new(Profile::Fast).guard_rate(0));
        // Each trades with an arena of its own.
        let [taker, giver] = [(); 2].map(|()| Thread::with_cache(allocator));
        giver.churn(4, SIZE);
        let taken = Mutex::new([0; TAKEN]);
        let take = || *taken.lock().unwrap() = [SIZE; TAKEN].map(|size| taker.calloc(size));
        race([&|| assert!(allocator.heap.trim(Pressure::Trim, CALL)), &take]);
        SUB_BAGS_CUT.lock().unwrap().insert(allocator.heap.small.directory.every().count());
        taken.into_inner().unwrap().into_iter().for_each(|address| taker.free(address));
        assert_all_returned(allocator, [giver, taker]);
    });
    // A taker that comes late enough gets the giver's sub-bag, where an early one has another cut.
    assert!(SUB_BAGS_CUT.lock().unwrap().len() > 1, "no sub-bag changed arenas");
}

#[test]
fn freezing_the_heap_for_a_fork_never_deadlocks() {
    in_each_profile(|allocator| {
        let threads = [(); 3].map(|()| Thread::busy(allocator, SMALL));
        let fork = || {
            allocator.freeze();
            // As other fork handlers would.
            threads[2].churn(4, SMALL);
            Thread::without_cache(allocator).in_context(1).churn(2, SMALL);
            allocator.thaw(false);
        };
        let work = |me: usize, size: usize| {
            threads[me].churn(4, size);
            threads[me].verify();
            threads[me].trim();
            threads[me].exit();
        };
        let named = || Thread::without_cache(allocator).in_context(2).churn(2, SMALL);
        race([&fork, &|| work(0, SMALL), &|| work(1, LARGE), &named]);
        assert_all_returned(allocator, threads);
    });
}

/// A child has no other thread to unlock them, and would hang when it freed the block.
#[test]
fn a_fork_during_verify_finds_no_large_block_locked() {
    cut_in_at_every_step(|| {
        let allocator = blocks::allocator(Options::new(Profile::Default));
        Thread::without_cache(allocator).calloc(LARGE);
        let fork = || {
            allocator.freeze();
            let are_unlocked = allocator.heap.large.index.every().all(|large| large.backing.try_lock().is_some());
            allocator.thaw(false);
            assert!(are_unlocked);
        };
        race([&|| assert_eq!(Thread::without_cache(allocator).verify(), 0), &fork]);
    });
}

#[test]
fn verify_finds_nothing_in_blocks_that_are_changing_hands() {
    in_each_profile(|allocator| {
        let threads = [(); 2].map(|()| Thread::busy(allocator, SMALL));
        let work = |thread: &Thread, size: usize, grown: usize| {
            for _ in 0..3 {
                let address = thread.calloc(size);
                let address = thread.realloc(address, size - 100);
                let address = thread.realloc(address, grown);
                thread.free(address);
            }
        };
        let verify = || (0..3).for_each(|_| assert_eq!(Thread::without_cache(allocator).verify(), 0));
        race([&|| work(&threads[0], SMALL, SMALL), &|| work(&threads[1], LARGE, 3 * LARGE), &verify]);
        assert_all_returned(allocator, threads);
    });
}

#[test]
fn verify_finds_an_overflow_while_other_blocks_change_hands() {
    in_each_profile(|allocator| {
        let thread = Thread::busy(allocator, SMALL);
        blocks::overflow(thread.calloc(SMALL));
        race([&|| thread.churn(6, SMALL), &|| assert_eq!(Thread::without_cache(allocator).verify(), 1)]);
        assert_eq!(reports(), [Kind::Overflow]);
    });
}

/// Has a thread on the hot path and another free the same block at once. The other is on it too if it `has_cache`.
fn free_twice_at_once(profile: Profile, size: usize, has_cache: bool) -> (&'static Allocator, [Thread; 2]) {
    let allocator = blocks::allocator(Options::new(profile));
    let other = if has_cache { Thread::busy(allocator, SMALL) } else { Thread::without_cache(allocator) };
    let threads = [Thread::busy(allocator, SMALL), other];
    // This leaves room in the list of freed slots.
    threads[0].trim();
    let address = threads[0].calloc(size);
    blocks::disown(address);
    race([&|| threads[0].free_unchecked(address), &|| threads[1].free_unchecked(address)]);
    (allocator, threads)
}

#[test]
fn racing_double_frees_give_exactly_one_report_in_strict_and_for_large_blocks() {
    for (profile, size, has_cache) in
        [(Profile::Strict, SMALL, false), (Profile::Strict, SMALL, true), (Profile::Default, LARGE, false)]
    {
        explore(4 * SCHEDULES, move || {
            let (allocator, threads) = free_twice_at_once(profile, size, has_cache);
            assert_eq!(reports(), [Kind::DoubleFree]);
            assert_all_returned(allocator, threads);
        });
    }
}

/// This is also the control for the test above: the same schedules do reach the race.
#[test]
fn without_the_compare_and_swap_racing_double_frees_can_both_pass_until_the_slot_goes_home() {
    static MISSED: AtomicUsize = AtomicUsize::new(0);
    for profile in [Profile::Fast, Profile::Default] {
        for (has_cache, rounds) in [(false, 0), (true, 0), (false, 8), (true, 8)] {
            explore(2 * SCHEDULES, move || {
                let (allocator, threads) = free_twice_at_once(profile, SMALL, has_cache);
                let at_once = reports();
                MISSED.fetch_add(at_once.is_empty().into(), Relaxed);
                // The slot goes round while both rights to it last, and must never serve two blocks at once.
                (0..rounds).for_each(|round| threads[round % 2].churn(6, SMALL));
                threads[0].trim();
                assert_eq!([at_once, reports()].concat(), [Kind::DoubleFree]);
                assert_all_returned(allocator, threads);
            });
            assert_ne!(MISSED.swap(0, Relaxed), 0);
        }
    }
}
