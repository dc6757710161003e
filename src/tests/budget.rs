//! What threads' bins may hold, each and together.

use std::vec::Vec;

use super::with_cache;
use crate::heap::request::Request;
use crate::heap::small::class::LARGEST_IN_BIN;
use crate::heap::space::policy::{OWN_BINS, SHARED_BINS, room_in_bins};
use crate::options::Options;
use crate::shadow::{Thread, audit};
use crate::sys::atomic::Relaxed;

/// Keeps each class of blocks below `end` bytes busy in turn, and answers with the most bytes that the bins held.
fn work_every_class(thread: &mut Thread, end: usize) -> usize {
    let classes = &thread.heap().common.classes;
    let held_after = |size: usize| {
        let blocks = thread.blocks(size, ((1 << 19) / size).min(1000));
        thread.free_all(blocks);
        thread.held().iter().map(|slot| slot.array().stride()).sum()
    };
    (0..end).filter(|&size| classes.of(size) != classes.of(size + 1)).map(held_after).max().unwrap()
}

/// Has the heap count `more` threads, which do nothing.
fn add_idle_threads(thread: &Thread, more: usize) {
    (0..more).for_each(|_| _ = thread.heap().small.join(0));
}

fn one_of(threads: usize) -> Thread {
    let thread = with_cache(Options::default());
    add_idle_threads(&thread, threads - 1);
    thread
}

fn room(thread: &mut Thread) -> usize {
    thread.with_this_thread(|own| audit::room_in_bins(&mut own.unwrap().cache))
}

#[test]
fn what_a_threads_bins_hold_is_bounded_in_bytes_over_all_classes() {
    let [alone, in_a_crowd] = [1, 1000].map(|threads| work_every_class(&mut one_of(threads), LARGEST_IN_BIN));
    assert!((room_in_bins(1000) + 1..=room_in_bins(1)).contains(&alone), "{alone}");
    assert!((1..=room_in_bins(1000)).contains(&in_a_crowd), "{in_a_crowd}");
}

/// Each takes its share while there are few, and then idles, so the shares add up to more than there is.
#[test]
fn the_shared_budget_bounds_all_threads_bins_and_is_given_back() {
    let mut threads = Vec::from([one_of(1)]);
    let allocator = threads[0].allocator;
    let spent = || allocator.heap.small.bin_budget.load(Relaxed);
    loop {
        let before = spent();
        work_every_class(threads.last_mut().unwrap(), LARGEST_IN_BIN);
        audit::check_budget(allocator);
        if spent() == before {
            break;
        }
        threads.push(Thread::with_cache(allocator));
    }
    assert!(spent() > SHARED_BINS - OWN_BINS);
    assert!(threads.iter_mut().map(room).sum::<usize>() <= threads.len() * OWN_BINS + SHARED_BINS);
    let before = spent();
    threads.iter_mut().for_each(Thread::exit);
    audit::check_budget(allocator);
    assert!(spent() < before, "threads that have ended keep their shares");
    threads[0].trim();
    assert_eq!(spent(), 0);
}

#[test]
fn a_busy_thread_gives_up_what_is_over_its_share_once_there_are_more() {
    let thread = &mut one_of(1);
    work_every_class(thread, LARGEST_IN_BIN);
    add_idle_threads(thread, 999);
    assert!(room(thread) > room_in_bins(1000));
    thread.churn(24, 100_000);
    assert!(room(thread) <= room_in_bins(1000));
    audit::check_budget(thread.allocator);
}

#[test]
fn a_bin_that_is_refused_a_window_gets_picks_from_the_arenas() {
    let thread = &mut one_of(1000);
    let mut served = 0;
    for size in (16..2000).step_by(16).flat_map(|size| [size; 200]) {
        let attempt = thread.try_allocate(Request::new(size));
        let address = attempt.unwrap_or_else(|| thread.block(size));
        if attempt.is_some() && thread.own_window(size).is_none() {
            assert_eq!(thread.window(size).len(), usize::from(thread.plan(size).window));
            served += 1;
        }
        thread.free_all([address]);
    }
    assert_ne!(served, 0);
}

#[test]
fn idle_bins_make_room_for_a_class_that_is_busy() {
    let thread = &mut one_of(1000);
    work_every_class(thread, 2000);
    let has_bin = |thread: &mut Thread, calls| {
        (0..calls).any(|_| {
            thread.cycle(3000);
            thread.try_allocate(Request::new(3000)).is_some()
        })
    };
    assert!(!has_bin(thread, 50) && has_bin(thread, 20_000));
}
