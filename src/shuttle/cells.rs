//! Borrowing a thread's cell, against its owner and against threads that come and go.

use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::collections::BTreeSet;
use std::sync::Mutex;

use super::blocks::{self, SMALL, Thread, assert_all_returned, in_each_profile, reports};
use super::sys::increment;
use super::{cut_in_at_every_step, explore, race};
use crate::heap::cache::registry::Registry;
use crate::options::{Options, Profile};
use crate::report::Kind;
use crate::sys::{CellOwner, ThreadCell};

#[test]
fn a_cell_lends_its_value_to_its_owner_or_to_one_borrower() {
    static OUTCOMES: Mutex<BTreeSet<[usize; 2]>> = Mutex::new(BTreeSet::new());
    explore(10_000, || {
        let owner = CellOwner::new(0).unwrap();
        let (cell, owner) = (owner.cell(), Mutex::new(owner));
        let [entries, visits] = [0; 2].map(AtomicUsize::new);
        let count = |value: &mut usize, turns: &AtomicUsize| {
            increment(value);
            turns.fetch_add(1, Relaxed);
        };
        let enter = || (0..2).for_each(|_| _ = owner.lock().unwrap().with(|value| count(value, &entries)));
        let borrower = || ThreadCell::borrow_idle(&[Some(cell)], |value| count(value, &visits));
        race([&enter, &borrower, &borrower]);
        let turns = [entries, visits].map(AtomicUsize::into_inner);
        assert_eq!(owner.lock().unwrap().with(|value| *value), Some(turns.iter().sum()));
        OUTCOMES.lock().unwrap().insert(turns);
    });
    let outcomes = OUTCOMES.lock().unwrap();
    assert!([[2, 2], [0, 2], [2, 0]].iter().all(|turns| outcomes.contains(turns)), "{outcomes:?}");
}

#[test]
fn the_registry_can_always_enter_a_cell_that_changes_hands_and_loses_none() {
    explore(2_000, || {
        let (registry, turns) = (Registry::default(), AtomicUsize::new(0));
        let count = |value: &mut usize| {
            increment(value);
            turns.fetch_add(1, Relaxed);
        };
        // With these, a second thread at once makes the lists grow.
        let _stayers = [(); 3].map(|()| registry.admit(|| Some(0), count).unwrap());
        let thread = || {
            let mut steps = 0;
            let mut owner = registry.admit(|| Some(0), |_| steps += 1).unwrap();
            while owner.with(count).is_none() {
                registry.await_visit();
            }
            registry.vacate(owner, |_, _| steps += 1);
            assert_eq!(steps, 2, "a cell was not prepared, or not tidied");
        };
        let borrower = || {
            registry.visit_idle(count);
            registry.visit_vacant(count);
        };
        race([&thread, &thread, &thread, &borrower, &borrower]);
        let (mut cells, mut vacant, mut sum) = (0, 0, 0);
        registry.visit_idle(|value| (cells, sum) = (cells + 1, sum + *value));
        registry.visit_vacant(|_| vacant += 1);
        assert_eq!((cells, sum), (3 + vacant, turns.into_inner()));
    });
}

#[test]
fn trim_and_verify_take_nothing_from_under_an_owner() {
    in_each_profile(|allocator| {
        let threads = [Thread::busy(allocator, SMALL), Thread::with_cache(allocator).in_context(1).warmed(SMALL)];
        let work = |me: usize| (0..6).for_each(|_| threads[me].churn(3, SMALL));
        let trim = || Thread::without_cache(allocator).trim();
        race([&|| work(0), &|| work(1), &trim, &|| assert_eq!(Thread::without_cache(allocator).verify(), 0)]);
        assert_all_returned(allocator, threads);
    });
}

#[test]
fn a_trim_at_any_step_of_a_call_empties_the_cache_or_leaves_it_alone() {
    static EMPTIED: Mutex<BTreeSet<bool>> = Mutex::new(BTreeSet::new());
    cut_in_at_every_step(|| {
        let allocator = blocks::allocator(Options::new(Profile::Default));
        let owner = Thread::busy(allocator, SMALL);
        let address = owner.calloc(SMALL);
        let before = owner.cached();
        assert_ne!(before, []);
        race([&|| owner.free(address), &|| Thread::without_cache(allocator).trim()]);
        EMPTIED.lock().unwrap().insert(owner.cached().iter().all(|slot| !before.contains(slot)));
        owner.churn(6, SMALL);
        assert_all_returned(allocator, [owner]);
    });
    assert_eq!(EMPTIED.lock().unwrap().len(), 2, "the trim always found the owner in, or always out");
}

#[test]
fn an_owner_that_comes_at_any_step_of_a_trim_waits_or_goes_first() {
    cut_in_at_every_step(|| {
        let allocator = blocks::allocator(Options::new(Profile::Default));
        let owner = Thread::busy(allocator, SMALL);
        race([&|| Thread::without_cache(allocator).trim(), &|| owner.churn(3, SMALL)]);
        assert_all_returned(allocator, [owner]);
    });
}

#[test]
fn a_write_to_a_slot_in_a_bin_is_reported_once_by_a_borrower_or_the_owner() {
    static FOUND: Mutex<BTreeSet<usize>> = Mutex::new(BTreeSet::new());
    in_each_profile(|allocator| {
        let owner = Thread::busy(allocator, SMALL);
        let address = owner.calloc(SMALL);
        owner.free(address);
        assert!(owner.cached().iter().any(|slot| slot.contains(&address)));
        blocks::write_after_free(address);
        let verify = || {
            let faults = Thread::without_cache(allocator).verify();
            FOUND.lock().unwrap().insert(faults);
        };
        race([&|| (0..8).for_each(|_| owner.churn(3, SMALL)), &verify]);
        owner.verify();
        assert_eq!(reports(), [Kind::WriteAfterFree]);
        assert_all_returned(allocator, [owner]);
    });
    assert_eq!(*FOUND.lock().unwrap(), [0, 1].into(), "the borrower always found it first, or never");
}

#[test]
fn the_caches_of_ending_threads_pass_to_starting_ones_with_every_slot() {
    in_each_profile(|allocator| {
        // More end than are kept warm, so some caches are emptied on the way.
        let ending = [(); 7].map(|()| Thread::busy(allocator, SMALL));
        let end = |first: usize| ending[first..].iter().step_by(2).for_each(Thread::exit);
        let start = || {
            let thread = Thread::with_cache(allocator);
            thread.churn(3, SMALL);
            let kept = thread.calloc(SMALL);
            thread.exit();
            // As a TLS destructor that runs after ours would.
            thread.free(kept);
        };
        let visit = || {
            let borrower = Thread::without_cache(allocator);
            assert_eq!(borrower.verify(), 0);
            borrower.trim();
        };
        race([&|| end(0), &|| end(1), &start, &start, &visit]);
        assert_all_returned(allocator, ending);
    });
}
