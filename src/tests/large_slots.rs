//! Large blocks of a size that the program churns, which move into slots.

use std::vec::Vec;

use super::{kinds_reported, reported, without_cache};
use crate::features::contexts::Context;
use crate::heap::large::record::Stage;
use crate::heap::request::{Claim, Request, Resized};
use crate::heap::space::policy::most_in_slots;
use crate::options::{Options, Profile};
use crate::report::Kind;
use crate::shadow::Thread;
use crate::shadow::memory::{all_are, around, flip};

const SIZE: usize = 100_000;
/// Enough blocks for a size to move into slots, and for those to go round.
const CHURN: usize = 60;

fn churned(options: Options) -> Thread {
    let mut thread = without_cache(options);
    thread.churn(SIZE, CHURN);
    thread
}

/// Whether the freed block at `address` lies in a slot.
fn is_in_slot(thread: &Thread, address: usize) -> bool {
    thread.heap().large.index.find(address).is_some_and(|large| large.is(Stage::Wiped))
}

fn bytes_in_free_slots(thread: &Thread) -> usize {
    thread.heap().large.index.every().filter(|large| large.is(Stage::Wiped)).map(|large| large.range().len()).sum()
}

#[test]
fn only_a_churned_size_within_the_limit_moves_into_slots() {
    let default = Options::default();
    for (options, size, expected) in [
        (default, (64 << 10) + 1, true),
        (default, 512 << 10, true),
        (default, (512 << 10) + 1, false),
        (default.slot_limit(200_000), 200_000, true),
        (default.slot_limit(200_000), 200_001, false),
        (default.slot_limit(64 << 10), SIZE, false),
        (default.sweep(true), SIZE, false),
        (Options::new(Profile::Fast), SIZE, true),
        (Options::new(Profile::Strict), SIZE, false),
        (Options::new(Profile::Paper), SIZE, false),
    ] {
        let thread = &mut without_cache(options);
        thread.churn(size, 20);
        let early = thread.cycle(size);
        assert!(!is_in_slot(thread, early), "{size} bytes, seldom freed, with {options:?}");
        thread.churn(size, CHURN);
        let late = thread.cycle(size);
        assert_eq!(is_in_slot(thread, late), expected, "{size} bytes with {options:?}");
    }
}

#[test]
fn other_sizes_and_page_aligned_blocks_stay_out_of_slots() {
    let thread = &mut churned(Options::default());
    let nearby = thread.cycle(70_000);
    assert!(!is_in_slot(thread, nearby));
    for _ in 0..CHURN {
        let aligned = thread.allocate(Request::new(SIZE).aligned(crate::sys::page_size())).unwrap();
        thread.free_all([aligned]);
        assert!(!is_in_slot(thread, aligned));
    }
}

#[test]
fn a_freed_slot_is_wiped() {
    let thread = &mut churned(Options::default());
    let address = thread.block(SIZE);
    around(thread.heap(), address, |bytes, offset| bytes[offset..][..SIZE].fill(7));
    thread.free_all([address]);
    assert!(around(thread.heap(), address, |bytes, _| all_are(bytes, 0)));
}

#[test]
fn a_write_after_free_is_reported_before_the_slot_serves_again_or_goes() {
    let endings: [fn(&mut Thread); 4] = [
        |thread| thread.churn(SIZE, 5),
        |thread| assert_eq!(thread.verify(), 1),
        Thread::trim,
        // The heap grows, and the slots are left unused.
        |thread| _ = thread.blocks(20_000, 500),
    ];
    for ending in endings {
        for offset in [0, SIZE / 4, SIZE / 2 + 5, SIZE - 1, SIZE + 20] {
            let thread = &mut churned(Options::default());
            let address = thread.cycle(SIZE);
            flip(thread.heap(), address + offset, 1);
            ending(thread);
            assert_eq!(reported(), [(Kind::WriteAfterFree, address + offset)]);
            thread.churn(SIZE, CHURN);
            assert_eq!(reported(), []);
        }
    }
}

#[test]
fn a_slot_that_lies_beneath_newer_ones_is_still_checked() {
    let thread = &mut churned(Options::default());
    let blocks = thread.blocks(SIZE, 4);
    thread.free_all(blocks);
    let blocks = thread.blocks(SIZE, 8);
    thread.free_all(blocks.iter().copied());
    let buried = *blocks.iter().find(|&&address| is_in_slot(thread, address)).unwrap();
    flip(thread.heap(), buried, 1);
    thread.churn(SIZE, 300);
    assert_eq!(kinds_reported(), [Kind::WriteAfterFree]);
}

#[test]
fn a_slots_block_has_its_canary_and_its_record() {
    let thread = &mut churned(Options::default());
    let address = thread.block(SIZE);
    flip(thread.heap(), address + SIZE, 0x80);
    thread.free(address, Claim::default());
    assert!(is_in_slot(thread, address));
    thread.free(address, Claim::default());
    assert_eq!(reported(), [(Kind::Overflow, address + SIZE), (Kind::DoubleFree, address)]);
}

#[test]
fn a_block_is_resized_within_its_slot_unless_it_would_waste_or_leave_it() {
    let thread = &mut churned(Options::default());
    let address = thread.block(SIZE);
    for (size, expected) in [
        (130_000, Resized::To(address)),
        (125_000, Resized::To(address)),
        (200_000, Resized::MustMove(125_000)),
        (40_000, Resized::MustMove(125_000)),
    ] {
        assert_eq!(thread.resize(address, Claim::default(), size), expected);
    }
    thread.free_all([address]);
    thread.churn(SIZE, CHURN);
    assert_eq!(reported(), []);
}

#[test]
fn a_block_that_outgrows_the_limit_leaves_its_slot() {
    let thread = &mut churned(Options::default().slot_limit(SIZE));
    let address = thread.block(SIZE);
    assert_eq!(thread.resize(address, Claim::default(), SIZE + 1), Resized::MustMove(SIZE));
}

#[test]
fn free_slots_are_bounded_over_all_sizes_and_go_at_a_trim() {
    let thread = &mut without_cache(Options::default());
    for size in (70_000..512 << 10).step_by(60_000) {
        for _ in 0..3 {
            let blocks = thread.blocks(size, 150);
            thread.free_all(blocks);
        }
        assert!((1..=most_in_slots(0)).contains(&bytes_in_free_slots(thread)));
    }
    thread.trim();
    assert_eq!(bytes_in_free_slots(thread), 0);
}

#[test]
fn a_contexts_slots_serve_only_that_context() {
    let thread = &mut without_cache(Options::default());
    let mut slots_of = |context| {
        thread.context = context;
        thread.churn(SIZE, CHURN);
        let addresses: Vec<_> = (0..CHURN).map(|_| thread.cycle(SIZE)).collect();
        assert!(addresses.iter().all(|&address| is_in_slot(thread, address)));
        addresses
    };
    let [first, second, none] = [Some(Context::Named(1)), Some(Context::Named(2)), None].map(&mut slots_of);
    for (some, others) in [(&first, &second), (&first, &none), (&second, &none)] {
        assert!(some.iter().all(|one| others.iter().all(|other| one.abs_diff(*other) > SIZE)));
    }
}
