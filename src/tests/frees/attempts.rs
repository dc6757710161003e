//! What a thread frees by itself, and what it leaves untouched for the slow path.

use super::SIZE;
use crate::features::contexts::Context;
use crate::heap::request::Request;
use crate::options::{Options, Profile};
use crate::shadow::Thread;
use crate::shadow::memory::flip;
use crate::tests::{kinds_reported, with_cache};

const NAMED: Option<Context> = Some(Context::Named(1));

/// A block from one of the thread's bins, which then has room to take it back.
fn block_from_bin(thread: &mut Thread) -> usize {
    let attempt = |_| {
        thread.block(SIZE);
        thread.try_allocate(Request::new(SIZE))
    };
    (0..100).find_map(attempt).unwrap()
}

/// Whether an attempt frees the block. Either the thread then holds the slot, or the block is still live.
#[track_caller]
fn frees(thread: &mut Thread, address: usize, claimed: Option<usize>) -> bool {
    let (slot, freed) = (thread.slot(address), thread.try_free(address, claimed).is_some());
    assert_eq!((thread.held().contains(&slot), slot.record().is_live()), (freed, !freed));
    assert_eq!(kinds_reported(), []);
    freed
}

#[test]
fn a_bin_takes_only_a_sound_live_block_of_the_size_claimed() {
    for profile in [Profile::Fast, Profile::Default, Profile::Strict] {
        for context in [None, NAMED] {
            let thread = &mut Thread { context, ..with_cache(Options::new(profile)) };
            let (heap, address) = (thread.heap(), block_from_bin(thread));
            assert!(!frees(thread, address + 16, None));
            assert!(!frees(thread, address, Some(SIZE + 1)));
            flip(heap, address + SIZE, 1);
            assert!(!frees(thread, address, None));
            flip(heap, address + SIZE, 1);
            assert!(frees(thread, address, Some(SIZE)));
            assert_eq!(thread.try_free(address, None), None);
        }
    }
}

#[test]
fn a_tagged_block_is_left_for_the_path_that_clears_its_id() {
    let thread = &mut with_cache(Options::default());
    let address = block_from_bin(thread);
    thread.allocator.hooks.ids.tag(thread.heap(), address);
    assert!(!frees(thread, address, None));
}

#[test]
fn a_plain_block_is_not_put_in_a_contexts_bin_for_want_of_its_own() {
    let thread = &mut with_cache(Options::default());
    let address = thread.block(SIZE);
    thread.context = NAMED;
    block_from_bin(thread);
    assert!(!frees(thread, address, None));
}

#[test]
fn a_context_takes_its_block_back_only_in_its_own_thread_and_in_an_attempt_that_looks_for_it() {
    let thread = &mut with_cache(Options::default());
    let other = &mut Thread::with_cache(thread.allocator);
    for thread in [&mut *thread, &mut *other] {
        block_from_bin(thread);
        thread.context = NAMED;
    }
    let (address, _) = (block_from_bin(thread), block_from_bin(other));
    assert!(!frees(other, address, None));
    thread.context = None;
    assert!(!frees(thread, address, None));
    thread.context = NAMED;
    assert!(frees(thread, address, None));
}

#[test]
fn only_small_slots_wait_for_a_sweep_in_a_bin() {
    let thread = &mut with_cache(Options::default().sweep(true));
    for (size, taken) in [(SIZE, true), (8 << 10, false)] {
        let address = thread.blocks(size, 100)[0];
        assert_eq!(frees(thread, address, None), taken, "{size} bytes");
    }
}
