//! What the heap does between calls: patrolling a quarantine, trimming, and mending a window.

use std::vec::Vec;

use super::frees::kinds_reported;
use crate::heap::quarantine::Quarantine;
use crate::heap::shadow::memory::{around, flip};
use crate::heap::shadow::{CALL, private_heap};
use crate::heap::sub_bag::{Slot, ones};
use crate::heap::window::Window;
use crate::heap::{Cache, Claim, Request};
use crate::options::Options;
use crate::report::Kind;
use crate::sys::atomic::Relaxed;

/// A patrol that came at once would be ahead of any stale write.
#[test]
fn a_quarantine_of_any_length_patrols_each_slot_well_after_its_free() {
    let heap = private_heap(&Options::default(), 1);
    let allocate = |_| heap.find(heap.allocate(None, Request::new(8), CALL).unwrap()).unwrap().slot;
    let slots: Vec<_> = (0..400).map(allocate).collect();
    for len in [2, 3, 8, 24, 25, 100] {
        let quarantine = Quarantine::new(len).unwrap();
        let age = (len / 2).min(24);
        for (index, &slot) in slots.iter().enumerate() {
            quarantine.admit(slot);
            assert!(index < age || quarantine.patrolled() == Some(slots[index - age]), "{index} of {len}");
            quarantine.advance();
        }
    }
}

#[test]
fn trimming_releases_the_pages_that_were_faulted_in_ahead_of_a_growing_heap() {
    let heap = private_heap(&Options::default(), 1);
    let cache = heap.lend_cache().unwrap();
    for _ in 0..20 {
        for _ in 0..777 {
            heap.allocate(Some(cache), Request::new(200), CALL).unwrap();
        }
        heap.release_all(CALL);
        for sub_bag in heap.every_sub_bag() {
            let mut resident = ones(sub_bag.resident.load(Relaxed));
            assert!(resident.all(|page| !sub_bag.is_vacant(sub_bag.slots_on(page..page + 1))));
        }
    }
}

fn churn(cache: &mut Cache, count: usize) {
    let heap = cache.heap;
    for _ in 0..count {
        let address = heap.allocate(Some(cache), Request::new(100), CALL).unwrap();
        heap.free(Some(cache), address, Claim::default(), CALL);
    }
}

fn window_of(cache: &mut Cache) -> &mut Window {
    cache.windows[cache.heap.classes.of(100).unwrap().index()].as_mut().unwrap()
}

#[test]
fn a_slot_whose_sub_bag_has_gone_to_another_class_is_one_double_free() {
    for is_next in [false, true] {
        let heap = private_heap(&Options::default(), 1);
        let cache = heap.lend_cache().unwrap();
        churn(cache, 100);
        // This stands for a slot that the other half of a racing free has let go.
        let address = heap.allocate(None, Request::new(1000), CALL).unwrap();
        let stranger = heap.find(address).unwrap();
        heap.free(None, address, Claim::default(), CALL);
        if is_next {
            window_of(cache).restart(stranger.slot);
        } else {
            window_of(cache).vacancy(stranger.candidate).unwrap().fill(heap.checks(None, stranger.class));
        }
        churn(cache, 1000);
        assert_eq!(kinds_reported(), [Kind::DoubleFree]);
        assert!(window_of(cache).slots().all(|slot| slot != stranger.slot));
    }
}

#[test]
fn slots_of_another_arena_are_checked_and_sent_home_from_a_window_that_never_spills() {
    let heap = private_heap(&Options::default(), 1);
    let (theirs, ours) = (heap.lend_cache().unwrap(), heap.lend_cache().unwrap());
    let arena = ours.arena;
    let is_foreign = |slot: Slot| slot.grid().shelf.get().unwrap().arena != arena;
    churn(ours, 100);
    let address = heap.allocate(Some(theirs), Request::new(100), CALL).unwrap();
    heap.free(Some(ours), address, Claim::default(), CALL);
    assert!(window_of(ours).slots().any(is_foreign));

    // The patrol does not look this far into a slot.
    around(heap, address, |span, at| flip(span, at + 99, 1));
    window_of(ours).want_seed_after(1);
    churn(ours, 1);
    assert_eq!(kinds_reported(), [Kind::WriteAfterFree]);
    churn(ours, 40_000);
    assert!(!window_of(ours).slots().any(is_foreign));
}
