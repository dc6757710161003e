//! No generator keeps its seed for long.
//!
//! Two copies of a heap are given different streams, and their generators are left alone. Only a new seed can then
//! part them. Each comparison is of 64 bits or more, so a false alarm comes less than once in 2^60.

use std::vec::Vec;

use super::with_cache;
use crate::defence::secrets::RESEED;
use crate::features::contexts::Context;
use crate::heap::small::class::{BATCH, LARGEST_SMALL};
use crate::heap::small::shelf::Shelf;
use crate::options::{Options, Profile};
use crate::shadow::Thread;
use crate::sys::{ArenaToken, page_size};

const SIZE: usize = 24;

/// Each of the things that `observe` sees depends on the stream from the time that it is called.
#[track_caller]
fn assert_reseeded<T: PartialEq, const N: usize>(
    options: Options,
    context: Option<Context>,
    observe: impl Fn(&mut Thread) -> [T; N],
) {
    let [one, same, other] = [false, false, true].map(|new_stream| {
        let mut thread = Thread { context, ..with_cache(options) };
        thread.churn(SIZE, 2000);
        thread.cycle(LARGEST_SMALL + 1);
        thread.heap().common.secrets.fork(new_stream);
        observe(&mut thread)
    });
    assert!(one == same, "copies of a heap differ");
    (0..N).for_each(|index| assert!(one[index] != other[index], "generator {index} has kept its seed"));
}

/// What the thread's two generators give after as many blocks as one seed may serve.
fn later_draws(thread: &mut Thread) -> [(u32, u32); 2] {
    thread.churn(SIZE, RESEED + 2 * BATCH);
    thread.with_this_thread(|own| {
        let cache = &mut own.unwrap().cache;
        [cache.generator.random.pair(), (cache.secrets.rng.next_for_offset(), cache.secrets.rng.next_for_offset())]
    })
}

#[test]
fn a_threads_generators_are_reseeded() {
    assert_reseeded(Options::default(), None, later_draws);
}

#[test]
fn they_are_reseeded_though_only_a_context_draws_from_them() {
    assert_reseeded(Options::default(), Some(Context::Named(1)), later_draws);
}

#[test]
fn an_arenas_generator_is_reseeded() {
    assert_reseeded(Options::default(), None, |thread| {
        // Only a thread that has no window draws picks from it.
        thread.exit();
        thread.churn(SIZE, RESEED + 2 * BATCH);
        [thread.heap().small.arenas[0].state.lock().generator.random.pair()]
    });
}

#[test]
fn the_pools_generator_is_reseeded() {
    assert_reseeded(Options::new(Profile::Fast), None, |thread| {
        let (shelf, mut token) = (Shelf::new(0, thread.class(SIZE), false).unwrap(), ArenaToken::default());
        let origin = |_| thread.heap().small.pool.lock().take(shelf, &mut token).unwrap().origin.get();
        [(0..16).map(origin).collect::<Vec<_>>()]
    });
}

#[test]
fn large_blocks_draw_from_the_stream_in_a_context_or_not() {
    for context in [None, Some(Context::Named(1))] {
        assert_reseeded(Options::default(), context, |thread| {
            [(0..16).map(|_| thread.cycle(LARGEST_SMALL + 1) % page_size()).collect::<Vec<_>>()]
        });
    }
}
