//! What a cache frees by itself, and what it leaves untouched for the slow path.

use super::{CALL, SIZE, around, flip, kinds_reported, private_heap};
use crate::heap::{Cache, Claim, Context, Request};
use crate::options::{Options, Profile};
use crate::sys::Baseline;
use crate::sys::atomic::Relaxed;

fn cache(options: Options) -> &'static mut Cache {
    private_heap(&options, 1).lend_cache().unwrap()
}

fn allocate(cache: &mut Cache, context: Option<Context>, size: usize) -> usize {
    cache.heap.allocate_in(Some(cache), context, Request::new(size), CALL).unwrap()
}

/// A block from the cache's own window, which then has room to take it back.
fn block_from_window(cache: &mut Cache) -> usize {
    loop {
        match cache.try_allocate(Baseline, None, Request::new(SIZE)) {
            Some(address) => return address,
            None => _ = allocate(cache, None, SIZE),
        }
    }
}

/// Whether the cache frees the block. Either it then holds the slot, or the block is still live.
#[track_caller]
fn frees<const PENS: bool>(cache: &mut Cache, address: usize, claimed: Option<usize>) -> bool {
    let slot = cache.heap.find(address).unwrap().slot;
    let freed = cache.try_free::<PENS>(Baseline, None, address, claimed).is_some();
    assert_eq!((cache.slots().any(|held| held == slot), slot.record().is_live()), (freed, !freed));
    assert_eq!(kinds_reported(), []);
    freed
}

/// Makes the cache's outbox, as its first free of another's context's block does.
fn open_outbox(cache: &mut Cache) {
    let heap = cache.heap;
    let address = heap.allocate_in(None, Some(Context::Named(1)), Request::new(SIZE), CALL).unwrap();
    heap.free(Some(cache), address, Claim::default(), CALL);
}

#[test]
fn a_window_takes_only_a_sound_live_block_of_the_size_claimed() {
    for profile in [Profile::Fast, Profile::Default, Profile::Strict] {
        let cache = cache(Options::new(profile));
        let (heap, address) = (cache.heap, block_from_window(cache));
        let toggle_overflow = || around(heap, address, |span, offset| flip(span, offset + SIZE, 1));
        assert!(!frees::<false>(cache, address + 16, None));
        assert!(!frees::<false>(cache, address, Some(SIZE + 1)));
        toggle_overflow();
        assert!(!frees::<false>(cache, address, None));
        toggle_overflow();
        assert!(frees::<false>(cache, address, Some(SIZE)));
        assert_eq!(cache.try_free::<false>(Baseline, None, address, None), None);
    }
}

#[test]
fn in_strict_a_freed_slot_is_marked_as_held_so_that_its_neighbours_check_it() {
    let cache = cache(Options::new(Profile::Strict));
    let address = block_from_window(cache);
    let slot = cache.heap.find(address).unwrap().slot;
    let is_held = || slot.grid().holders.get()[slot.index()].load(Relaxed) != 0;
    assert!(!is_held());
    assert!(frees::<false>(cache, address, None));
    assert!(is_held());
}

#[test]
fn a_plain_block_is_not_put_in_the_outbox_for_want_of_a_window() {
    let cache = cache(Options::default());
    open_outbox(cache);
    let address = allocate(cache, None, SIZE);
    assert!(!frees::<true>(cache, address, None));
}

#[test]
fn a_context_takes_its_block_back_only_in_an_attempt_that_looks_for_it() {
    let cache = cache(Options::default());
    let address = allocate(cache, Some(Context::Named(1)), SIZE);
    assert!(!frees::<false>(cache, address, None));
    assert!(frees::<true>(cache, address, None));
}

#[test]
fn only_small_slots_wait_for_a_sweep_in_the_outbox() {
    let cache = cache(Options::default().sweep(true));
    open_outbox(cache);
    for (size, taken) in [(SIZE, true), (4000, false)] {
        let address = allocate(cache, None, size);
        assert_eq!(frees::<false>(cache, address, None), taken, "{size} bytes");
    }
}
