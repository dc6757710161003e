//! What the heap does between calls: patrolling a quarantine, trimming, and mending a window.

use std::collections::BTreeSet;
use std::vec::Vec;

use super::frees::kinds_reported;
use crate::heap::quarantine::Quarantine;
use crate::heap::shadow::memory::{around, flip};
use crate::heap::shadow::{CALL, private_heap};
use crate::heap::sub_bag::{Candidate, Slot, ones};
use crate::heap::supply::{Open, Supply};
use crate::heap::window::Window;
use crate::heap::{Cache, Claim, Heap, Request};
use crate::options::Options;
use crate::report::{Call, Kind};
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
fn a_quarantine_foresees_its_patrol_after_a_run_of_frees() {
    let heap = private_heap(&Options::default(), 1);
    let quarantine = Quarantine::new(100).unwrap();
    for _ in 0..150 {
        quarantine.admit(heap.find(heap.allocate(None, Request::new(8), CALL).unwrap()).unwrap().slot);
    }
    let turn = |_| {
        let slots = (quarantine.patrolled(), quarantine.patrolled_soon());
        quarantine.advance();
        slots
    };
    let (patrolled, foreseen): (Vec<_>, Vec<_>) = (0..70).map(turn).unzip();
    assert!(patrolled[3..] == foreseen[..67] && patrolled.iter().all(Option::is_some));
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

/// A supply that runs out, and to which every slot is foreign.
struct Scarce(Open, usize);

impl Supply for Scarce {
    fn take(&mut self, heap: &Heap, wanted: usize, call: Call, take: impl FnMut(Candidate)) {
        let given = wanted.min(self.1);
        self.1 -= given;
        self.0.take(heap, given, call, take);
    }

    fn is_foreign(&self, _: Slot) -> bool {
        true
    }
}

#[test]
fn foreign_slots_stay_when_there_is_no_memory_for_others() {
    for left in [0, 5, 40] {
        let heap = private_heap(&Options::default(), 1);
        let (cache, class) = (heap.lend_cache().unwrap(), heap.classes.of(100).unwrap());
        churn(cache, 100);
        let mut supply = Scarce(Open { shelf: heap.shelf(cache.arena, class).unwrap(), quiet: false }, left);
        let held = |window: &Window| window.slots().map(|slot| slot.span().start()).collect::<BTreeSet<_>>();
        let window = window_of(cache);
        let before = held(window);
        window.want_seed_after(1);
        heap.allocate_from(window, &mut supply, &mut heap.generator(), class, Request::new(100), CALL).unwrap();
        assert_eq!((held(window).len(), supply.1), (before.len() - 1, 0));
        assert!(held(window).difference(&before).count() >= left.min(5));
        churn(cache, 1000);
        assert_eq!(kinds_reported(), []);
    }
}
