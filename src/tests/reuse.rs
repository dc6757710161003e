//! When a freed block's memory serves again, and in what order `fast` uses its slots.

use std::collections::{BTreeMap, VecDeque};
use std::vec::Vec;

use super::{EVERY_WAY, with_cache, without_cache};
use crate::features::contexts::Context;
use crate::heap::small::class::LARGEST_SMALL;
use crate::options::{Options, Profile};
use crate::shadow::Thread;
use crate::sys::atomic::Relaxed;
use crate::testing::assert_uniform;

/// The fewest frees that come between a slot's own and its reuse, over runs of calls of every length.
fn shortest_wait(thread: &mut Thread, size: usize, calls: usize) -> usize {
    let mut random = thread.heap().common.secrets.random();
    let (mut live, mut freed_at, mut frees, mut waits) = (Vec::new(), BTreeMap::new(), 0, Vec::new());
    while frees < calls {
        let longest = 2 << random.below(8);
        for address in thread.blocks(size, random.below(longest)) {
            waits.extend(freed_at.get(&thread.slot(address).start()).map(|at| frees - at));
            live.push(address);
        }
        for _ in 0..random.below(longest + 1).min(live.len()) {
            let address = live.swap_remove(random.below(live.len()));
            thread.free_all([address]);
            frees += 1;
            freed_at.insert(thread.slot(address).start(), frees);
        }
    }
    waits.into_iter().min().expect("some slot is reused")
}

#[test]
fn a_freed_slot_is_not_reused_before_the_quarantine_has_passed() {
    for (profile, bytes) in
        [(Profile::Fast, 8 << 10), (Profile::Default, 8 << 10), (Profile::Strict, 128 << 10), (Profile::Paper, 0)]
    {
        for start in EVERY_WAY {
            for size in [8, 100, 3000, 10_000] {
                let thread = &mut start(Options::new(profile));
                let least = if bytes == 0 { 1 } else { (bytes / thread.class(size).slot_size()).max(4) };
                let wait = shortest_wait(thread, size, 10_000);
                assert!(wait >= least, "{profile:?}, {size} bytes: reused after {wait} frees, not {least}");
            }
        }
    }
}

#[test]
fn no_slot_is_reused_sooner_than_the_manual_says() {
    let number = |text: &str| text.replace(',', "").parse::<usize>().ok();
    let manual = include_str!("../../docs/security.md");
    let rows: Vec<_> = manual.lines().filter(|line| line.contains(", then in order |")).collect();
    assert!(rows.len() >= 8, "the table has moved");
    for row in rows {
        let cells: Vec<Vec<_>> =
            row.split('|').skip(1).map(|cell| cell.split(' ').filter_map(number).collect()).collect();
        let size = cells[0][0];
        for (profile, cell) in [Profile::Fast, Profile::Default, Profile::Strict].into_iter().zip(&cells[1..]) {
            for start in EVERY_WAY {
                let thread = &mut start(Options::new(profile));
                let wait = shortest_wait(thread, size, 1000 + 3 * cell[0]);
                assert!(wait >= cell[0], "{profile:?}: reused after {wait} frees, against {row}");
                assert!(thread.window(size).len() >= cell.get(2).copied().unwrap_or(0), "{profile:?}: {row}");
            }
        }
    }
}

#[test]
fn a_contexts_quarantine_grows_with_its_use() {
    for profile in [Profile::Fast, Profile::Default] {
        let thread = &mut Thread { context: Some(Context::Named(1)), ..with_cache(Options::new(profile)) };
        assert!(shortest_wait(thread, 100, 40_000) >= 2, "{profile:?}");
        assert!(shortest_wait(thread, 100, 10_000) >= thread.plan(100).quarantine as usize, "{profile:?}");
    }
}

#[test]
fn a_large_blocks_addresses_are_not_reused_before_64_others_are_freed_or_4_in_a_slot() {
    for (options, size, delay) in [
        (Options::default(), (512 << 10) + 1, 64),
        (Options::default().slot_limit(64 << 10), LARGEST_SMALL + 1, 64),
        (Options::new(Profile::Strict), LARGEST_SMALL + 1, 64),
        (Options::default(), LARGEST_SMALL + 1, 4),
        (Options::new(Profile::Fast), 512 << 10, 4),
    ] {
        let (mut thread, mut recent) = (without_cache(options), VecDeque::new());
        for _ in 0..500 {
            let address = thread.cycle(size);
            assert!(recent.iter().all(|&other| address.abs_diff(other) >= size), "{size} bytes with {options:?}");
            recent.push_front(address);
            recent.truncate(delay);
        }
    }
}

#[test]
fn fast_hands_out_each_sub_bags_slots_in_address_order_from_a_random_one() {
    let mut thread = with_cache(Options::new(Profile::Fast));
    let blocks = thread.blocks(8, 400_000);
    let slots: Vec<_> = blocks.into_iter().map(|address| thread.slot(address)).collect();
    let mut runs: Vec<_> = slots.chunk_by(|one, next| core::ptr::eq(one.array(), next.array())).collect();
    runs.pop();
    for run in &runs {
        let (first, sub_bag) = (run[0].index(), run[0].array());
        assert_eq!(run.len(), sub_bag.usable.get());
        assert!(run.is_sorted_by_key(|slot| slot.index().wrapping_sub(first)));
    }
    // The first slot past a guard stands for all those on it.
    let unguarded = runs.iter().map(|run| run[0]).filter(|first| first.array().guards.load(Relaxed) == 0);
    assert_uniform(unguarded.map(|first| 4 * first.index() / first.array().count()), 4);
}
