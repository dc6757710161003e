use core::hint::black_box;
use std::collections::BTreeSet;
use std::vec::Vec;

use proptest::collection::vec;
use proptest::prelude::*;

use super::bytes::Bytes;
use super::depot::{Depot, SHORT};
use super::eh_frame::{self, Function};
use super::rule;
use super::site::Sites;
use super::walk::{LINKED_DEPTH, Walk};
use crate::sys::atomic::{AtomicUsize, Relaxed};
use crate::sys::stack::{Memory, Registers};
use crate::testing::seeded;

#[inline(never)]
fn walk(sites: &Sites) -> Walk {
    let mut walk = Walk::EMPTY;
    walk.take(sites);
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
    frames.iter().flatten().map(|site| site.pc).collect()
}

#[test]
fn a_walk_has_one_frame_for_each_call() {
    let sites = Sites::new().unwrap();
    for depth in [1, 2, 7, 100] {
        let frames = addresses(descend(&sites, depth, 0).frames());
        let recursive = frames.iter().filter(|&&pc| pc == frames[1]).count();
        assert_eq!(recursive, depth.min(LINKED_DEPTH - 1));
    }
}

#[test]
fn the_depot_keeps_each_stack_once() {
    let (sites, depot) = (Sites::new().unwrap(), Depot::new(1024).unwrap());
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
        let (sites, depot, ready) = (Sites::new().unwrap(), Depot::new(64).unwrap(), AtomicUsize::new(0));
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
    let (sites, depot) = (Sites::new().unwrap(), Depot::new(8).unwrap());
    let lengths: Vec<_> = (0..1024)
        .map(|path| depot.add(&mut descend(&sites, 10, path)))
        .filter(|kept| kept.is_none_or(|(_, is_new)| is_new))
        .map(|kept| kept.map(|(stack, _)| depot.frames(stack).len()))
        .collect();
    assert!(lengths[..4].iter().all(|&len| len > Some(SHORT)));
    assert_eq!(lengths[4..7], [Some(SHORT); 3]);
    assert!(lengths.len() > 7 && lengths[7..].iter().all(Option::is_none));
}

#[test]
fn a_stack_that_was_kept_whole_keeps_its_number_in_a_filling_depot() {
    let (sites, depot) = (Sites::new().unwrap(), Depot::new(8).unwrap());
    let kept: Vec<_> = (0..black_box(5)).map(|round| depot.add(&mut descend(&sites, 10, round % 4)).unwrap()).collect();
    assert_eq!(kept[4], (kept[0].0, false));
}

#[test]
fn only_readable_words_are_read() {
    let (on_stack, on_heap) = (black_box([7usize]), std::vec![9usize]);
    let address = |words: &[usize]| words.as_ptr().expose_provenance();
    let mut memory = Memory::new();
    assert_eq!(memory.word(address(&on_stack)), Some(7));
    assert_eq!(memory.word(address(&on_heap)), Some(9));
    let guard = crate::sys::meta::zeroed::<u8>().and(crate::sys::meta::chunks().next()).unwrap().end;
    for wild in [0, 8, guard, address(&on_stack) + 1, 1 << 55, usize::MAX - 7] {
        assert_eq!(memory.word(wild), None, "{wild:#x}");
    }
}

proptest! {
    #![proptest_config(seeded(2000))]

    #[test]
    fn any_instructions_give_no_rule_or_one_that_goes_up_the_stack(
        code in vec(prop_oneof![0..0x18u8, any::<u8>()], 0..12),
        fp in 0..4096usize,
    ) {
        let sp = if cfg!(target_arch = "x86_64") { 7 } else { 31 };
        let common = [0x0c, sp, 16, 0x80 | 16, 1];
        let [common, own] = [&common[..], &code].map(|rest| Bytes { rest, address: 0 });
        let function = Function { start: 0, code_unit: 1, data_unit: -8, return_register: 16, common, own };
        let frame = Registers { fp, link: 0, ..Registers::here() };
        let caller = rule::at(&function, 100).and_then(|rule| rule.step(frame, &mut Memory::new()));
        prop_assert!(caller.is_none_or(|caller| caller.sp >= frame.sp));
    }

    #[test]
    fn a_damaged_table_gives_no_function_or_one_that_starts_before_the_address(place in 0..60usize, byte: u8) {
        let mut table = [
            &[1, 0x1b, 0x03, 0x3b, 16, 0, 0, 0, 1, 0, 0, 0, 100, 0, 0, 0, 40, 0, 0, 0][..],
            &[16, 0, 0, 0, 0, 0, 0, 0, 1, b'z', b'R', 0, 1, 0x78, 16, 1, 0x1b, 0, 0, 0],
            &[16, 0, 0, 0, 24, 0, 0, 0, 52, 0, 0, 0, 9, 0, 0, 0, 0, 0, 0, 0],
        ].concat();
        let start = |table: &[u8], pc| eh_frame::find(|at| table.get(at..), 0, pc).map(|function| function.start);
        prop_assert_eq!([99, 100, 108, 109].map(|pc| start(&table, pc)), [None, Some(100), Some(100), None]);
        table[place] = byte;
        prop_assert!(start(&table, 104).is_none_or(|start| start as isize <= 104));
    }
}
