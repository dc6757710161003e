//! Visits to a seat, against its tenant and against threads that come and go.

use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::collections::BTreeSet;
use std::sync::Mutex;

use super::blocks::{self, SMALL, Thread, assert_all_returned, in_each_profile, reports};
use super::sys::increment;
use super::{cut_in_at_every_step, explore, race};
use crate::heap::cache::registry::Registry;
use crate::options::{Options, Profile};
use crate::report::Kind;
use crate::sys::{Seat, StoreFence, Tenancy};

#[test]
fn a_seat_lends_its_value_to_its_tenant_or_to_one_visitor() {
    static OUTCOMES: Mutex<BTreeSet<[usize; 2]>> = Mutex::new(BTreeSet::new());
    explore(10_000, || {
        let tenancy = Tenancy::new(0).unwrap();
        let (seat, tenancy) = (tenancy.seat(), Mutex::new(tenancy));
        let [entries, visits] = [0; 2].map(AtomicUsize::new);
        let count = |value: &mut usize, turns: &AtomicUsize| {
            increment(value);
            turns.fetch_add(1, Relaxed);
        };
        let tenant = || (0..2).for_each(|_| _ = tenancy.lock().unwrap().with(|value| count(value, &entries)));
        let visitor = || Seat::visit_idle(&[Some(seat)], &StoreFence::new().unwrap(), |value| count(value, &visits));
        race([&tenant, &visitor, &visitor]);
        let turns = [entries, visits].map(AtomicUsize::into_inner);
        assert_eq!(tenancy.lock().unwrap().with(|value| *value), Some(turns.iter().sum()));
        OUTCOMES.lock().unwrap().insert(turns);
    });
    let outcomes = OUTCOMES.lock().unwrap();
    assert!([[2, 2], [0, 2], [2, 0]].iter().all(|turns| outcomes.contains(turns)), "{outcomes:?}");
}

#[test]
fn the_registry_can_always_enter_a_seat_that_changes_hands_and_loses_none() {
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
            let mut tenancy = registry.admit(|| Some(0), |_| steps += 1).unwrap();
            while tenancy.with(count).is_none() {
                registry.await_visit();
            }
            registry.vacate(tenancy, |_, _| steps += 1);
            assert_eq!(steps, 2, "a seat was not prepared, or not tidied");
        };
        let visitor = || {
            registry.visit_idle(count);
            registry.visit_vacant(count);
        };
        race([&thread, &thread, &thread, &visitor, &visitor]);
        let (mut seats, mut vacant, mut sum) = (0, 0, 0);
        registry.visit_idle(|value| (seats, sum) = (seats + 1, sum + *value));
        registry.visit_vacant(|_| vacant += 1);
        assert_eq!((seats, sum), (3 + vacant, turns.into_inner()));
    });
}

#[test]
fn trim_and_verify_take_nothing_from_under_a_tenant() {
    in_each_profile(|allocator| {
        let threads = [Thread::busy(allocator, SMALL), Thread::seated(allocator).in_context(1).warmed(SMALL)];
        let work = |me: usize| (0..6).for_each(|_| threads[me].churn(3, SMALL));
        let trim = || Thread::quiet(allocator).trim();
        race([&|| work(0), &|| work(1), &trim, &|| assert_eq!(Thread::quiet(allocator).verify(), 0)]);
        assert_all_returned(allocator, threads);
    });
}

#[test]
fn a_trim_at_any_step_of_a_call_empties_the_cache_or_leaves_it_alone() {
    static EMPTIED: Mutex<BTreeSet<bool>> = Mutex::new(BTreeSet::new());
    cut_in_at_every_step(|| {
        let allocator = blocks::allocator(Options::new(Profile::Default));
        let tenant = Thread::busy(allocator, SMALL);
        let address = tenant.calloc(SMALL);
        let before = tenant.cached();
        assert_ne!(before, []);
        race([&|| tenant.free(address), &|| Thread::quiet(allocator).trim()]);
        EMPTIED.lock().unwrap().insert(tenant.cached().iter().all(|slot| !before.contains(slot)));
        tenant.churn(6, SMALL);
        assert_all_returned(allocator, [tenant]);
    });
    assert_eq!(EMPTIED.lock().unwrap().len(), 2, "the trim always found the tenant in, or always out");
}

#[test]
fn a_tenant_that_comes_at_any_step_of_a_trim_waits_or_goes_first() {
    cut_in_at_every_step(|| {
        let allocator = blocks::allocator(Options::new(Profile::Default));
        let tenant = Thread::busy(allocator, SMALL);
        race([&|| Thread::quiet(allocator).trim(), &|| tenant.churn(3, SMALL)]);
        assert_all_returned(allocator, [tenant]);
    });
}

#[test]
fn a_write_to_a_slot_in_a_tray_is_reported_once_by_a_visitor_or_the_tenant() {
    static FOUND: Mutex<BTreeSet<usize>> = Mutex::new(BTreeSet::new());
    in_each_profile(|allocator| {
        let tenant = Thread::busy(allocator, SMALL);
        let address = tenant.calloc(SMALL);
        tenant.free(address);
        assert!(tenant.cached().iter().any(|slot| slot.contains(&address)));
        blocks::write_after_free(address);
        let verify = || {
            let faults = Thread::quiet(allocator).verify();
            FOUND.lock().unwrap().insert(faults);
        };
        race([&|| (0..8).for_each(|_| tenant.churn(3, SMALL)), &verify]);
        tenant.verify();
        assert_eq!(reports(), [Kind::WriteAfterFree]);
        assert_all_returned(allocator, [tenant]);
    });
    assert_eq!(*FOUND.lock().unwrap(), [0, 1].into(), "the visitor always found it first, or never");
}

#[test]
fn the_caches_of_ending_threads_pass_to_starting_ones_with_every_slot() {
    in_each_profile(|allocator| {
        // More end than are kept warm, so some caches are emptied on the way.
        let ending = [(); 7].map(|()| Thread::busy(allocator, SMALL));
        let end = |first: usize| ending[first..].iter().step_by(2).for_each(Thread::exit);
        let start = || {
            let thread = Thread::seated(allocator);
            thread.churn(3, SMALL);
            let kept = thread.calloc(SMALL);
            thread.exit();
            // As a TLS destructor that runs after ours would.
            thread.free(kept);
        };
        let visit = || {
            let visitor = Thread::quiet(allocator);
            assert_eq!(visitor.verify(), 0);
            visitor.trim();
        };
        race([&|| end(0), &|| end(1), &start, &start, &visit]);
        assert_all_returned(allocator, ending);
    });
}
