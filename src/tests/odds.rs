//! What can be guessed: the next block, a forked child's blocks, and an object ID.

use std::collections::{BTreeMap, BTreeSet};
use std::vec::Vec;

use crate::heap::class::LARGEST_SMALL;
use crate::heap::shadow::{CALL, private_heap, take_reports};
use crate::heap::sub_bag::Slot;
use crate::heap::{Cache, Claim, Heap, Request};
use crate::options::{Options, Profile};
use crate::report::Kind;
use crate::testing::{assert_near, assert_uniform, leeway};

/// Allocates and frees a block, and answers with its slot and offset.
fn cycle(cache: &mut Cache, size: usize) -> (Slot, usize) {
    let heap = cache.heap;
    let address = heap.allocate(Some(cache), Request::new(size), CALL).unwrap();
    heap.free(Some(cache), address, Claim::default(), CALL);
    let found = heap.find(address).unwrap();
    (found.slot, address - found.span.start())
}

/// What one who knows every earlier call would still have to guess of each block: how deep in the
/// stack its slot was when it was picked, and its offset.
fn outcomes(cache: &mut Cache, size: usize, count: usize) -> Vec<(usize, usize)> {
    let class = cache.heap.classes.of(size).unwrap();
    let stack = |cache: &Cache| {
        let window = cache.windows[class.index()].as_ref()?;
        Some(window.slots().take_while(|&slot| slot != window.next()).collect::<Vec<_>>())
    };
    while stack(cache).is_none() {
        cycle(cache, size);
    }
    let mut picked_from = stack(cache).unwrap();
    cycle(cache, size);
    let outcome = |_| {
        let before = core::mem::replace(&mut picked_from, stack(cache).unwrap());
        let (slot, offset) = cycle(cache, size);
        (before.iter().rev().take_while(|&&other| other != slot).count(), offset)
    };
    (0..count).map(outcome).collect()
}

fn cache_of(options: &Options) -> &'static mut Cache {
    private_heap(options, 1).lend_cache().unwrap()
}

/// One of 128 outcomes is missed in 4,096 draws less than twice in 10^12.
#[test]
fn the_largest_block_of_every_class_has_seven_bits_of_entropy() {
    const DRAWS: usize = 4096;
    let mean = DRAWS as f64 / 128.0;
    for profile in [Profile::Default, Profile::Strict] {
        let cache = cache_of(&Options::new(profile));
        let heap = cache.heap;
        for size in (0..=LARGEST_SMALL).filter(|&size| heap.classes.of(size) != heap.classes.of(size + 1)) {
            let mut counts = BTreeMap::new();
            outcomes(cache, size, DRAWS).into_iter().for_each(|outcome| *counts.entry(outcome).or_insert(0) += 1);
            let commonest = f64::from(counts.values().copied().max().unwrap());
            assert!(counts.len() >= 128, "{profile:?}, {size} bytes: {} outcomes", counts.len());
            assert!(commonest <= mean + leeway(mean), "{profile:?}, {size} bytes: one outcome {commonest} times");
            heap.trim(Some(cache), CALL);
        }
    }
}

#[test]
fn picks_and_offsets_are_uniform_and_independent() {
    for (profile, size) in
        [(Profile::Default, 24), (Profile::Default, 1000), (Profile::Strict, 200), (Profile::Fast, 40)]
    {
        let cache = cache_of(&Options::new(profile));
        let class = cache.heap.classes.of(size).unwrap();
        let width = usize::from(cache.heap.classes.plan(class).window);
        let positions = (class.slot_size() - size).div_ceil(16);
        let outcomes = outcomes(cache, size, 100_000);
        assert_uniform(outcomes.iter().map(|outcome| outcome.0), width);
        assert_uniform(outcomes.iter().map(|outcome| outcome.1), positions);
        assert_uniform(outcomes.iter().map(|(depth, offset)| depth + width * offset), width * positions);
    }
}

#[test]
fn the_offsets_of_large_blocks_are_uniform() {
    let heap = private_heap(&Options::default(), 1);
    let page = crate::sys::page_size();
    let eighths = (0..2000).map(|_| {
        let address = heap.allocate(None, Request::new(LARGEST_SMALL + 1), CALL).unwrap();
        heap.free(None, address, Claim::default(), CALL);
        address % page * 8 / page
    });
    assert_uniform(eighths, 8);
}

/// Two honest sequences of 16 blocks agree less than once in 2^100, and 12 first picks once in 2^80.
#[test]
fn forked_children_differ_from_their_parent_and_each_other_from_the_first_block_on() {
    let after_forks = |forks: usize, ends_as_child: bool| {
        let cache = cache_of(&Options::default());
        outcomes(cache, 24, 1);
        let heap = cache.heap;
        for fork in 1..=forks {
            heap.freeze();
            heap.thaw(Some(cache), ends_as_child && fork == forks);
        }
        (0..16).map(|_| cycle(cache, 24)).map(|(slot, offset)| (slot.index(), offset)).collect::<Vec<_>>()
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
    let heap: &Heap = private_heap(&Options::default().entropy(0).offset_reserve(0), 1);
    let (mut stale, mut reuses, mut passes) = (BTreeMap::<usize, Vec<usize>>::new(), 0, 0);
    while reuses < REUSES {
        let address = heap.allocate(None, Request::new(8), CALL).unwrap();
        let (tagged, earlier) = (heap.tag(address), stale.entry(address).or_default());
        if earlier.len() == STALE {
            reuses += 1;
            let passed = earlier.iter().filter_map(|&pointer| heap.admit(pointer, Kind::StalePointer, || CALL)).count();
            assert_eq!(take_reports().len(), STALE - passed);
            passes += passed;
        } else if !earlier.contains(&tagged) {
            earlier.push(tagged);
        }
        heap.free(None, tagged, Claim::default(), CALL);
    }
    std::println!("{passes} of {} stale pointers passed", REUSES * STALE);
    assert_near(passes, (REUSES * STALE) as f64 / 65535.0, "passes");
}
