use core::hint::black_box;
use std::collections::BTreeSet;
use std::vec::Vec;

use super::depot::{Depot, SHORT};
use super::site::Sites;
use super::walk::Walk;
use crate::sys::atomic::{AtomicUsize, Relaxed};

#[inline(never)]
fn walk(sites: &Sites) -> Walk {
    let mut walk = Walk::default();
    walk.take(sites, 20);
    walk
}

/// Walks from under `depth` calls, each made from the one of two places that a bit of `path` picks.
#[inline(never)]
fn descend(sites: &Sites, depth: usize, path: usize) -> Walk {
    #[inline(never)]
    fn detour(sites: &Sites, depth: usize, path: usize) -> Walk {
        let room = black_box([0u8; 5000]);
        black_box((descend(sites, depth, path), &room)).0
    }
    black_box(match (depth, path % 2) {
        (0, _) => walk(sites),
        (_, 0) => descend(sites, depth - 1, path / 2),
        _ => detour(sites, depth - 1, path / 2),
    })
}

fn addresses(frames: &[Option<&super::site::Site>]) -> Vec<usize> {
    frames.iter().flatten().map(|site| site.pc()).collect()
}

#[test]
fn a_walk_has_one_frame_for_each_call() {
    let sites = Sites::new(true).unwrap();
    for depth in [1, 2, 7, 100] {
        let frames = addresses(descend(&sites, depth, 0).frames());
        let recursive = frames.iter().filter(|&&pc| pc == frames[1]).count();
        assert_eq!(recursive, depth.min(52 - 1), "20 frames, and 32 for an allocator that is linked in");
    }
}

#[test]
fn the_depot_keeps_each_stack_once() {
    let (sites, depot) = (Sites::new(true).unwrap(), Depot::new(1024).unwrap());
    let mut numbers = BTreeSet::new();
    for round in 0..black_box(128) {
        let mut walk = descend(&sites, 6, round % 64);
        let (stack, is_new) = depot.add(&mut walk).unwrap();
        assert_eq!(is_new, round < 64);
        assert_eq!(depot.find(&walk), Some(stack));
        assert_eq!(addresses(depot.frames(stack)), addresses(walk.frames()));
        numbers.insert(stack.0);
    }
    assert_eq!(numbers.len(), 64);
}

#[test]
fn threads_that_walk_the_same_new_stack_at_once_give_it_one_number() {
    for _ in 0..100 {
        let (sites, depot, ready) = (Sites::new(true).unwrap(), Depot::new(64).unwrap(), AtomicUsize::new(0));
        let number = || {
            ready.fetch_add(1, Relaxed);
            while ready.load(Relaxed) < 2 {
                std::thread::yield_now();
            }
            depot.add(&mut descend(&sites, 2, 1)).unwrap().0
        };
        let numbers = std::thread::scope(|scope| [(); 2].map(|()| scope.spawn(number)).map(|one| one.join().unwrap()));
        assert_eq!(numbers[0], numbers[1]);
    }
}

#[test]
fn a_filling_depot_cuts_new_stacks_short_and_then_refuses_them() {
    let (sites, depot) = (Sites::new(true).unwrap(), Depot::new(8).unwrap());
    let lengths: Vec<_> = (0..1024)
        .map(|path| depot.add(&mut descend(&sites, 10, path)))
        .filter(|kept| kept.is_none_or(|(_, is_new)| is_new))
        .map(|kept| kept.map(|(stack, _)| depot.frames(stack).iter().flatten().count()))
        .collect();
    assert!(lengths[..4].iter().all(|&len| len > Some(SHORT)));
    assert_eq!(lengths[4..7], [Some(SHORT); 3]);
    assert!(lengths.len() > 7 && lengths[7..].iter().all(Option::is_none));
}

#[test]
fn a_stack_that_was_kept_whole_keeps_its_number_in_a_filling_depot() {
    let (sites, depot) = (Sites::new(true).unwrap(), Depot::new(8).unwrap());
    let kept: Vec<_> = (0..black_box(5)).map(|round| depot.add(&mut descend(&sites, 10, round % 4)).unwrap()).collect();
    assert_eq!(kept[4], (kept[0].0, false));
}
