//! What can be guessed: the next block, a forked child's blocks, and an object ID.

use std::collections::{BTreeMap, BTreeSet};
use std::vec::Vec;

use super::{EVERY_WAY, with_cache, without_cache};
use crate::heap::request::Request;
use crate::heap::small::class::LARGEST_SMALL;
use crate::heap::small::sub_bag::Slot;
use crate::options::{Options, Profile};
use crate::report::Kind;
use crate::shadow::{CALL, Thread, take_reports};
use crate::testing::{assert_near, assert_uniform, emulated, leeway};

/// What one who knows every earlier call would still have to guess of each block: the place in the window that its
/// slot had, and its offset. Slots that enter and leave the window in one batch are not seen, whatever their place.
fn outcomes(thread: &mut Thread, size: usize, count: usize) -> Vec<(usize, usize)> {
    let (width, mut window, mut left_from) = (usize::from(thread.plan(size).window), Vec::new(), BTreeMap::new());
    let outcomes = (0..8 * count + 100).filter_map(|_| {
        let address = thread.block(size);
        let (slot, now) = (thread.slot(address), thread.window(size));
        for (place, (old, _)) in window.iter().zip(&now).enumerate().filter(|(_, (old, new))| old != new) {
            left_from.insert(Slot::start(*old), place);
        }
        window = now;
        thread.free_all([address]);
        let place = if width == 0 { 0 } else { left_from.remove(&slot.start())? };
        Some((place, address - slot.start()))
    });
    let outcomes: Vec<_> = outcomes.take(count).collect();
    assert_eq!(outcomes.len(), count, "too few blocks of {size} bytes come from the window");
    outcomes
}

/// One of 128 outcomes is missed in 4,096 draws less than twice in 10^12.
fn assert_seven_bits_in_every_class(profile: Profile) {
    const DRAWS: usize = 4096;
    let mean = DRAWS as f64 / 128.0;
    for start in EVERY_WAY {
        let thread = &mut start(Options::new(profile));
        let classes = &thread.heap().common.classes;
        let largest = (0..=LARGEST_SMALL).filter(|&size| classes.of(size) != classes.of(size + 1));
        for size in largest.step_by(if emulated() { 25 } else { 1 }) {
            let mut counts = BTreeMap::new();
            outcomes(thread, size, DRAWS).into_iter().for_each(|outcome| *counts.entry(outcome).or_insert(0) += 1);
            let commonest = f64::from(counts.values().copied().max().unwrap());
            assert!(counts.len() >= 128, "{profile:?}, {size} bytes: {} outcomes", counts.len());
            assert!(commonest <= mean + leeway(mean), "{profile:?}, {size} bytes: one outcome {commonest} times");
            thread.trim();
        }
    }
}

#[test]
fn the_largest_block_of_every_class_has_seven_bits_of_entropy_in_default() {
    assert_seven_bits_in_every_class(Profile::Default);
}

#[test]
fn the_largest_block_of_every_class_has_seven_bits_of_entropy_in_strict() {
    assert_seven_bits_in_every_class(Profile::Strict);
}

#[test]
fn picks_and_offsets_are_uniform_and_independent() {
    for (profile, size) in
        [(Profile::Default, 24), (Profile::Default, 1000), (Profile::Strict, 200), (Profile::Fast, 1030)]
    {
        for start in EVERY_WAY {
            let thread = &mut start(Options::new(profile));
            let width = usize::from(thread.plan(size).window).max(1);
            let positions = (thread.class(size).slot_size() - size).div_ceil(16);
            let outcomes = outcomes(thread, size, 100_000);
            assert_uniform(outcomes.iter().map(|outcome| outcome.0), width);
            assert_uniform(outcomes.iter().map(|outcome| outcome.1), positions);
            assert_uniform(outcomes.iter().map(|(place, offset)| place + width * offset), width * positions);
            let pairs = outcomes.chunks_exact(2).map(|pair| pair[0].1 + positions * pair[1].1);
            assert_uniform(pairs, positions * positions);
        }
    }
}

#[test]
fn the_offsets_of_large_blocks_are_uniform() {
    let (mut thread, page) = (without_cache(Options::default()), crate::sys::page_size());
    assert_uniform((0..2000).map(|_| thread.cycle(LARGEST_SMALL + 1) % page * 8 / page), 8);
}

/// Two honest sequences of 16 blocks agree less than once in 2^100, and 12 first picks once in 2^60.
#[test]
fn forked_children_differ_from_their_parent_and_each_other_from_the_first_block_on() {
    let after_forks = |forks: usize, ends_as_child: bool| {
        let mut thread = with_cache(Options::default());
        thread.churn(24, 100);
        while thread.try_allocate(Request::new(24)).is_some() {}
        // This leaves a pick in the bin.
        thread.block(24);
        (1..=forks).for_each(|fork| thread.fork(ends_as_child && fork == forks));
        let place = |_| {
            let address = thread.cycle(24);
            (thread.slot(address).index(), address - thread.slot(address).start())
        };
        (0..16).map(place).collect::<Vec<_>>()
    };
    let parent = after_forks(1, false);
    assert_eq!(parent, after_forks(1, false), "heaps with one key and history stand for copies of one heap");
    let children: BTreeSet<_> = (1..=12).map(|forks| after_forks(forks, true)).collect();
    assert!(children.len() == 12 && !children.contains(&parent));
    assert!(BTreeSet::from_iter(children.iter().map(|blocks| blocks[0].0)).len() > 1, "an early pick was kept");
}

#[test]
fn a_stale_tagged_pointer_passes_about_once_in_65536_reuses() {
    const REUSES: usize = 100_000;
    const STALE: usize = 128;
    let mut thread = without_cache(Options::default().entropy(0).offset_reserve(0).quarantine(0));
    let (heap, ids) = (thread.heap(), &thread.allocator.hooks.ids);
    let (mut stale, mut reuses, mut passes) = (BTreeMap::<usize, Vec<usize>>::new(), 0, 0);
    while reuses < REUSES {
        let address = thread.block(8);
        let (tagged, earlier) = (ids.tag(heap, address), stale.entry(address).or_default());
        if earlier.len() == STALE {
            reuses += 1;
            let passed =
                earlier.iter().filter(|&&pointer| ids.admit(heap, pointer, Kind::StalePointer, || CALL)).count();
            assert_eq!(take_reports().len(), STALE - passed);
            passes += passed;
        } else if !earlier.contains(&tagged) {
            earlier.push(tagged);
        }
        thread.free_all([tagged]);
    }
    std::println!("{passes} of {} stale pointers passed", REUSES * STALE);
    assert_near(passes, (REUSES * STALE) as f64 / 65535.0, "passes");
}
