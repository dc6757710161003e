//! What the heap does between calls: patrolling a quarantine, trimming, and mending a window.

use std::vec::Vec;

use crate::heap::quarantine::Quarantine;
use crate::heap::shadow::{CALL, private_heap, take_reports};
use crate::heap::sub_bag::ones;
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

#[test]
fn a_slot_whose_sub_bag_has_gone_to_another_class_is_a_double_free() {
    let heap = private_heap(&Options::default(), 1);
    let cache = heap.lend_cache().unwrap();
    let address = heap.allocate(Some(cache), Request::new(100), CALL).unwrap();
    heap.free(Some(cache), address, Claim::default(), CALL);
    let window = cache.windows[heap.classes.of(100).unwrap().index()].as_mut().unwrap();
    // This stands for a slot that the other half of a racing free has let go.
    let stranger = heap.allocate(None, Request::new(1000), CALL).unwrap();
    let found = heap.find(stranger).unwrap();
    heap.free(None, stranger, Claim::default(), CALL);
    window.vacancy(found.candidate).unwrap().fill(heap.checks(None, found.class));
    assert!(window.has_outdated(found.slot) && !window.has_outdated(window.next()));
    // This also moves the patrol, which is to come to that slot next.
    let aimed = (2..1000).any(|turns| {
        window.want_seed_after(turns);
        window.turn().unwrap().patrolled().cell() == found.slot
    });
    assert!(aimed);
    heap.allocate(Some(cache), Request::new(100), CALL).unwrap();
    assert_eq!(take_reports().iter().map(|fault| fault.kind).collect::<Vec<_>>(), [Kind::DoubleFree]);
}

#[test]
fn slots_of_another_arena_do_not_stay_in_a_window_that_never_spills() {
    let heap = private_heap(&Options::default(), 1);
    let (theirs, ours) = (heap.lend_cache().unwrap(), heap.lend_cache().unwrap());
    let class = heap.classes.of(100).unwrap();
    let churn = |cache: &mut Cache, count| {
        for _ in 0..count {
            let address = heap.allocate(Some(cache), Request::new(100), CALL).unwrap();
            heap.free(Some(cache), address, Claim::default(), CALL);
        }
    };
    let foreign = |cache: &Cache| {
        let slots = cache.windows[class.index()].as_ref().unwrap().slots();
        slots.filter(|slot| slot.grid().shelf.get().unwrap().arena != cache.arena).count()
    };
    churn(ours, 100);
    heap.free(Some(ours), heap.allocate(Some(theirs), Request::new(100), CALL).unwrap(), Claim::default(), CALL);
    assert_ne!(foreign(ours), 0);
    churn(ours, 70_000);
    assert_eq!(foreign(ours), 0);
    assert!(take_reports().is_empty());
}
