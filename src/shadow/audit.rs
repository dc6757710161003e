//! Holds an allocator's counters and bitmaps against its records. No thread may be in the allocator meanwhile.

use std::collections::{BTreeMap, BTreeSet};
use std::vec::Vec;

use crate::features::stats;
use crate::front::general::Allocator;
use crate::heap::Heap;
use crate::heap::cache::thread::Cache;
use crate::heap::large::record::Stage;
use crate::heap::request::Request;
use crate::heap::small::shelf::Shelf;
use crate::heap::small::sub_bag::{Bitmap, FreeSlot, Slot, SubBag};
use crate::heap::space::policy::{OWN_BINS, SHARED_BINS};
use crate::sys::atomic::Relaxed;
use crate::sys::{Readable, page_size};

/// The number of slots that are at home in `sub_bag`, are not dead, and are `parked` or else free.
fn at_home(sub_bag: &SubBag, parked: bool) -> usize {
    let bits = |word| {
        let wanted = sub_bag.bits(Bitmap::Parked, word) ^ if parked { 0 } else { u64::MAX };
        sub_bag.at_home(word) & !sub_bag.bits(Bitmap::Dead, word) & wanted
    };
    (0..sub_bag.capacity().div_ceil(64)).map(|word| bits(word).count_ones() as usize).sum()
}

fn away(sub_bag: &'static SubBag) -> impl Iterator<Item = Slot> {
    sub_bag.slots().filter(|slot| sub_bag.at_home(slot.index() / 64) >> (slot.index() % 64) & 1 == 0)
}

/// A sub-bag's counts agree with its bitmaps, and its flags with its counts.
fn check_sub_bag(sub_bag: &'static SubBag) {
    let (free, is_ready, is_queued) =
        (sub_bag.free.get(), sub_bag.is_ready.load(Relaxed), sub_bag.is_queued.load(Relaxed));
    assert_eq!(free, at_home(sub_bag, false), "a sub-bag's free slots");
    assert_eq!(sub_bag.parked.get(), at_home(sub_bag, true), "a sub-bag's parked slots");
    assert_eq!(sub_bag.usable.get(), sub_bag.home() + away(sub_bag).count(), "a sub-bag's usable slots");
    assert!(sub_bag.cold.get() <= sub_bag.home(), "more slots are cold than are at home");
    if sub_bag.shelf.get().is_none() {
        return assert!(sub_bag.is_empty() && !is_ready && !is_queued, "a spare is in use");
    }
    assert!(is_queued || sub_bag.idle() == 0, "no release would find a sub-bag's idle slots");
    let threshold = Shelf::threshold(sub_bag);
    assert!(
        if is_ready { free != 0 } else { free < threshold },
        "a sub-bag with {free} free slots is in the wrong list"
    );
    // An early review does no harm.
    let due = match (is_queued, is_ready) {
        (false, _) => free + 1,
        (true, false) => threshold,
        (true, true) => sub_bag.usable.get(),
    };
    assert!(sub_bag.free.alarm() <= due, "a sub-bag's review would come late");
}

/// Each shelf lists just its own sub-bags, and the ready ones apart from the others.
fn check_shelves(heap: &Heap) {
    let mut shelves = BTreeMap::new();
    for sub_bag in heap.small.directory.every() {
        if let Some(shelf) = sub_bag.shelf.get() {
            shelves.entry(core::ptr::from_ref(shelf)).or_insert((shelf, BTreeSet::new())).1.insert(sub_bag.number);
        }
    }
    let is_ready = |sub_bag: &SubBag| sub_bag.is_ready.load(Relaxed);
    for (shelf, members) in shelves.into_values() {
        let list = |ready| {
            Vec::from_iter(core::iter::successors(shelf.walk(ready, None), |&last| shelf.walk(ready, Some(last))))
        };
        let (ready, waiting) = (list(true), list(false));
        let listed = ready.iter().chain(&waiting).map(|sub_bag| sub_bag.number);
        assert_eq!(BTreeSet::from_iter(listed), members, "a shelf's sub-bags");
        assert!(
            ready.iter().all(|it| is_ready(it)) && !waiting.iter().any(|it| is_ready(it)),
            "a shelf's lists are mixed"
        );
        assert_eq!(shelf.first_ready().is_some(), !ready.is_empty(), "a shelf's first sub-bag");
    }
}

/// The bytes of slots that a cache's bins have room for. They hold no more.
pub fn room_in_bins(cache: &mut Cache) -> usize {
    let mut by_class = BTreeMap::new();
    for size in (0..).step_by(16) {
        let Some((class, bin)) = cache.bins.for_request(Request::new(size)) else { break };
        by_class.insert(class.index(), (2 * bin.depth() + bin.window.width()) * class.slot_size());
    }
    cache.for_each_slot(|slot| {
        let room = by_class.entry(slot.slot().array().class.index()).or_default();
        *room = room.checked_sub(slot.span().len()).expect("a bin holds more than it has room for");
    });
    let mut room = by_class.values().sum();
    cache.for_each_slot(|slot| room += slot.span().len());
    room
}

/// The shared budget counts just what the caches have beyond their own, and is within its bound.
pub fn check_budget(allocator: &Allocator) {
    let mut shared = 0;
    let mut add = |cache: &mut Cache| shared += room_in_bins(cache).saturating_sub(OWN_BINS);
    allocator.threads.visit_idle(|own| add(&mut own.cache));
    allocator.contexts.visit_shared(|cache, _| add(cache));
    assert_eq!(allocator.heap.small.bin_budget.load(Relaxed), shared, "the shared budget");
    assert!(shared <= SHARED_BINS, "the shared budget is overdrawn");
}

/// Each counter has the value that walking the heap gives.
pub fn check_counters(heap: &Heap) {
    let (mut tallies, mut parked) = (BTreeMap::<_, [usize; 2]>::new(), 0);
    let mut arenas: Vec<_> = heap.small.arenas.iter().map(|_| [0; 4]).collect();
    for sub_bag in heap.small.directory.every() {
        let [blocks, bytes] = tallies.entry(sub_bag.stride()).or_default();
        for record in sub_bag.slots().map(Slot::record).filter(|record| record.is_live()) {
            (*blocks, *bytes) = (*blocks + 1, *bytes + record.place().size);
        }
        check_sub_bag(sub_bag);
        parked += at_home(sub_bag, true) * sub_bag.stride();
        let (out, idle) = (away(sub_bag).count() * sub_bag.stride(), sub_bag.idle() * sub_bag.stride());
        let resident = sub_bag.resident.load(Relaxed).count_ones() as usize * page_size();
        let Some(shelf) = sub_bag.shelf.get() else {
            assert_eq!([out, idle, resident], [0; 3], "the bytes that are out, idle and resident in a spare");
            continue;
        };
        let counts = [sub_bag.free.get(), out, idle, resident];
        arenas[shelf.arena].iter_mut().zip(counts).for_each(|(sum, count)| *sum += count);
    }
    check_shelves(heap);
    let rows = stats::rows(heap).map(|row| (row.slot_size, [row.live_blocks, row.live_bytes]));
    assert_eq!(BTreeMap::from_iter(rows), tallies, "live blocks and bytes, by class");
    for (arena, walked) in heap.small.arenas.iter().zip(arenas) {
        let counted = [&arena.free, &arena.out, &arena.idle, &arena.resident].map(|count| count.load(Relaxed));
        assert_eq!(counted, walked, "an arena's free slots, and its bytes that are out, idle and resident");
    }

    let at_stage = |stage| heap.large.index.every().filter(move |large| large.is(stage));
    let (counted, bytes) = (heap.large.tally(), at_stage(Stage::Live).map(|large| large.block().size).sum());
    assert_eq!((counted.blocks, counted.bytes), (at_stage(Stage::Live).count(), bytes), "large blocks");
    parked += at_stage(Stage::Parked).map(|large| large.range().len()).sum::<usize>();
    assert_eq!(stats::gather(heap).quarantined_bytes, parked, "parked bytes");
}

/// Each slot that is away from home is either live, or in just one bin, window or quarantine.
pub fn check_custody(allocator: &Allocator) {
    let (small, mut held) = (&allocator.heap.small, BTreeSet::new());
    let mut note = |slot: &FreeSlot| assert!(held.insert(slot.span().start()), "a slot is held twice");
    allocator.threads.visit_idle(|own| {
        own.cache.for_each_slot(&mut note);
        own.contexts.for_each_slot(&mut note);
    });
    allocator.contexts.visit_shared(|cache, contexts| {
        cache.for_each_slot(&mut note);
        contexts.for_each_slot(&mut note);
    });
    for arena in small.arenas {
        for class in arena.state.lock().classes.iter().flatten() {
            class.window.slots().chain(class.quarantine.slots()).for_each(&mut note);
        }
    }
    for slot in small.directory.every().flat_map(away) {
        assert_ne!(held.remove(&slot.start()), slot.record().is_live(), "the slot at {:x}", slot.start());
    }
    assert!(held.is_empty(), "slots are both at home and held: {held:x?}");
}
