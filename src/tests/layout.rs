//! The pool's layout: classes in a random order, and guards.

use std::vec::Vec;

use super::without_cache;
use crate::heap::small::class::Class;
use crate::heap::small::shelf::Shelf;
use crate::heap::small::sub_bag::SubBag;
use crate::options::Options;
use crate::sys::atomic::Relaxed;
use crate::sys::bits::ones;
use crate::sys::{ArenaToken, page_size};
use crate::testing::assert_near;

/// The sub-bags, in order of address, of a pool that has been asked for one of each class in turn.
fn grown(options: &Options, classes: &[Class], count: usize) -> Vec<&'static SubBag> {
    let (small, mut token) = (&without_cache(*options).heap().small, ArenaToken::default());
    let shelves: Vec<_> = classes.iter().map(|&class| Shelf::new(0, class, false).unwrap()).collect();
    for shelf in shelves.iter().cycle().take(count) {
        small.pool.lock().take(shelf, &mut token).unwrap();
    }
    let mut sub_bags: Vec<_> = small.directory.every().collect();
    sub_bags.sort_by_key(|sub_bag| sub_bag.range().start);
    sub_bags
}

#[test]
fn when_classes_grow_together_one_sub_bag_says_nothing_of_the_next() {
    let classes = [1, 2, 3, 4].map(Class::new);
    let sub_bags = grown(&Options::default(), &classes, 8000);
    for first in classes {
        let pairs = sub_bags.windows(2).filter(|pair| pair[0].class == first);
        let next: Vec<_> = pairs.map(|pair| pair[1].class).collect();
        for second in classes {
            let count = next.iter().filter(|&&class| class == second).count();
            assert_near(count, next.len() as f64 / classes.len() as f64, (first, second));
        }
    }
}

#[test]
fn sub_bags_get_a_guard_at_the_stated_rate() {
    let class = Class::all().find(|class| class.slot_size() >= page_size() / 32).unwrap();
    for percent in [10, 50] {
        let (mut guarded, mut mean) = (0, 0.0);
        // A first or last page may be a guard that ends a stretch, so only those between count.
        for sub_bag in grown(&Options::default().guard_rate(percent), &[class], 4000) {
            let pages = sub_bag.range().len() / page_size();
            guarded += ones(sub_bag.guards.load(Relaxed)).filter(|page| (1..pages - 1).contains(page)).count();
            let parts = (sub_bag.capacity() / 256).max(1);
            mean += f64::from(percent) / 100.0 * parts as f64 * pages.saturating_sub(2) as f64 / pages as f64;
        }
        assert_near(guarded, mean, percent);
    }
}

#[test]
fn guards_are_never_more_than_a_mebibyte_apart_even_at_a_rate_of_zero() {
    let (mut unguarded, mut longest, mut last) = (0, 0, 0);
    for sub_bag in grown(&Options::default().guard_rate(0), &[0, 9, 30, 50, 79].map(Class::new), 500) {
        for (index, page) in sub_bag.range().step_by(page_size()).enumerate() {
            let is_guard = sub_bag.guards.load(Relaxed) >> index & 1 != 0;
            assert!(is_guard || page == last + page_size(), "a region starts without a guard");
            unguarded = if is_guard { 0 } else { unguarded + page_size() };
            (longest, last) = (longest.max(unguarded), page);
        }
    }
    assert!((1..1 << 20).contains(&longest), "{longest}");
}
