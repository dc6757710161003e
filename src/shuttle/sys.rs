//! The lock, `Once` and the page map. What the tests themselves count is in real atomics, which never switch.

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicUsize};

use super::{explore, race, switch};
use crate::sys::{AddressMap, Lock, Once};

const SCHEDULES: usize = 10_000;

/// Loses a count if another thread gets in.
pub fn increment(count: &mut usize) {
    let before = *count;
    switch();
    *count = before + 1;
}

#[test]
fn the_lock_admits_one_thread_and_wakes_every_sleeper() {
    explore(SCHEDULES, || {
        let (lock, tried) = (Lock::new(0), AtomicUsize::new(0));
        let twice = || (0..2).for_each(|_| increment(&mut lock.lock()));
        let without_waiting = || {
            if let Some(mut count) = lock.try_lock() {
                increment(&mut count);
                tried.store(1, Relaxed);
            }
        };
        race([&twice, &twice, &twice, &without_waiting]);
        assert_eq!(*lock.try_lock().unwrap(), 6 + tried.into_inner());
    });
}

#[test]
fn a_frozen_lock_admits_only_its_freezer_until_the_thaw() {
    explore(SCHEDULES, || {
        let (lock, frozen) = (Lock::new(0), AtomicBool::new(false));
        let fork = || {
            lock.freeze();
            assert!(!frozen.swap(true, Relaxed), "two threads have frozen the lock");
            for _ in 0..2 {
                let mut count = lock.lock();
                assert!(lock.try_lock().is_none(), "the freezer has two guards");
                increment(&mut count);
            }
            frozen.store(false, Relaxed);
            lock.thaw();
            increment(&mut lock.lock());
        };
        let other = || {
            let mut count = lock.lock();
            assert!(!frozen.load(Relaxed), "another thread has entered a frozen lock");
            increment(&mut count);
        };
        race([&fork, &fork, &other]);
        assert_eq!(*lock.try_lock().unwrap(), 7);
    });
}

#[test]
fn once_makes_one_value_and_shows_it_only_when_it_is_whole() {
    const VALUE: u64 = 0x0123_4567_89ab_cdef;
    explore(SCHEDULES, || {
        let (once, made) = (Once::new(), AtomicUsize::new(0));
        let make = || {
            switch();
            VALUE + made.fetch_add(1, Relaxed) as u64
        };
        let get = || assert_eq!(*once.get_or_init(make), VALUE);
        let peek = || assert!(once.get().is_none_or(|&value| made.load(Relaxed) == 1 && value == VALUE));
        race([&get, &get, &get, &peek]);
        assert_eq!(made.into_inner(), 1);
    });
}

#[test]
fn the_page_map_keeps_the_entries_of_threads_that_make_the_same_nodes() {
    type Map = AddressMap<usize, 12>;
    /// The first two share a leaf, and the third shares only the node above it.
    static PAGES: [usize; 3] = [0x7f00_0000_0000, 0x7f00_0000_1000, 0x7f00_0100_0000];
    explore(1_000, || {
        let map = Map::new().unwrap();
        let set = |page: &'static usize| {
            map.set(*page..*page + Map::GRANULE, Some(page)).unwrap();
            assert_eq!(map.get(*page), Some(page));
        };
        let read = || PAGES.iter().for_each(|page| assert!(map.get(*page).is_none_or(|found| found == page)));
        race([&|| set(&PAGES[0]), &|| set(&PAGES[1]), &|| set(&PAGES[2]), &read]);
        assert!(PAGES.iter().all(|page| map.get(*page) == Some(page)));
    });
}
