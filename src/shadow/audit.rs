//! Holds an allocator's counters and bitmaps against its records. No thread may be in the allocator meanwhile.

use std::collections::{BTreeMap, BTreeSet};
use std::vec::Vec;

use crate::features::stats;
use crate::front::general::Allocator;
use crate::heap::Heap;
use crate::heap::large::record::Stage;
use crate::heap::small::sub_bag::{Bitmap, Free, Slot, SubBag};
use crate::sys::atomic::Relaxed;
use crate::sys::{Readable, page_size};

/// The number of slots that are at home in `sub_bag`, are not dead, and are `parked` or else free.
fn at_home(sub_bag: &SubBag, parked: bool) -> usize {
    let bits = |word| {
        let wanted = sub_bag.bits(Bitmap::Parked, word) ^ if parked { 0 } else { u64::MAX };
        sub_bag.held(word) & !sub_bag.bits(Bitmap::Dead, word) & wanted
    };
    (0..sub_bag.capacity().div_ceil(64)).map(|word| bits(word).count_ones() as usize).sum()
}

fn away(sub_bag: &'static SubBag) -> impl Iterator<Item = Slot> {
    sub_bag.slots().filter(|slot| sub_bag.held(slot.index() / 64) >> (slot.index() % 64) & 1 == 0)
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
        assert_eq!(sub_bag.free.get(), at_home(sub_bag, false), "a sub-bag's free slots");
        parked += at_home(sub_bag, true) * sub_bag.stride();
        let (out, idle) = (away(sub_bag).count() * sub_bag.stride(), sub_bag.idle.get() * sub_bag.stride());
        let resident = sub_bag.resident.load(Relaxed).count_ones() as usize * page_size();
        let Some(shelf) = sub_bag.shelf.get() else {
            assert_eq!([out, idle, resident], [0; 3], "the bytes that are out, idle and resident in a spare");
            continue;
        };
        let counts = [sub_bag.free.get(), out, idle, resident];
        arenas[shelf.arena].iter_mut().zip(counts).for_each(|(sum, count)| *sum += count);
    }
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

/// Each slot that is away from home is either live, or in just one cache or reserve.
pub fn check_custody(allocator: &Allocator) {
    let (small, mut held) = (&allocator.heap.small, BTreeSet::new());
    let mut note = |slot: &Free| assert!(held.insert(slot.span().start()), "a slot is held twice");
    allocator.threads.visit_idle(|own| own.cache.slots().chain(own.contexts.slots()).for_each(&mut note));
    allocator.contexts.visit_shared(|cache, contexts| cache.slots().chain(contexts.slots()).for_each(&mut note));
    for arena in small.arenas {
        arena.holdings.lock().outlets.iter().flatten().flat_map(|outlet| outlet.reserve.slots()).for_each(&mut note);
    }
    for slot in small.directory.every().flat_map(away) {
        assert_ne!(held.remove(&slot.start()), slot.record().is_live(), "the slot at {:x}", slot.start());
    }
    assert!(held.is_empty(), "slots are both at home and held: {held:x?}");
}
