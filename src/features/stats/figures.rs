//! Gathering the heap's figures, and printing them.

use core::fmt;

use super::totals::Stats;
use crate::features::sweep;
use crate::heap::Heap;
use crate::heap::small::class::{CLASSES, Class};
use crate::report::Kind;
use crate::sys::atomic::{AtomicUsize, Relaxed};
use crate::sys::{meta, page_size};

/// The faults so far, by kind.
pub static FAULTS: [AtomicUsize; Kind::ALL.len()] = [const { AtomicUsize::new(0) }; Kind::ALL.len()];

/// One class's figures.
#[derive(Clone, Copy, Default)]
pub struct Row {
    /// The bytes in a slot.
    pub slot_size: usize,
    /// Its sub-bags.
    pub sub_bags: usize,
    /// The slots in them.
    pub slots: usize,
    /// Those that hold a block.
    pub live_blocks: usize,
    /// The bytes in those blocks.
    pub live_bytes: usize,
    /// The bytes of its pages that may be in memory.
    pub resident_bytes: usize,
}

/// Counts a fault that the process has had.
pub fn count_fault(kind: Kind) {
    FAULTS[kind as usize].fetch_add(1, Relaxed);
}

/// The live small blocks and their bytes, for each class. Threads that run meanwhile may be counted in part.
fn sums(heap: &Heap) -> [[usize; 2]; CLASSES] {
    let mut sums = [[0usize; 2]; CLASSES];
    for tallies in core::iter::successors(Some(heap.small.tallies), |tallies| tallies.next.get()) {
        let counts = sums.as_flattened_mut().iter_mut().zip(tallies.by_class.as_flattened());
        counts.for_each(|(sum, count)| *sum = sum.wrapping_add(count.load(Relaxed)));
    }
    sums.map(|pair| pair.map(|sum| (sum as isize).max(0) as usize))
}

/// The figures of each class that has sub-bags. This reads every sub-bag's header, and no record.
pub fn rows(heap: &Heap) -> impl Iterator<Item = Row> + use<> {
    let mut rows = [Row::default(); CLASSES];
    for sub_bag in heap.small.directory.every() {
        let row = &mut rows[sub_bag.class.index()];
        row.sub_bags += 1;
        row.slots += sub_bag.usable.get();
        row.resident_bytes += sub_bag.resident.load(Relaxed).count_ones() as usize * page_size();
    }
    for (class, [live_blocks, live_bytes]) in Class::all().zip(sums(heap)) {
        rows[class.index()] = Row { slot_size: class.slot_size(), live_blocks, live_bytes, ..rows[class.index()] };
    }
    rows.into_iter().filter(|row| row.sub_bags != 0)
}

/// The slots that arenas hold free.
pub fn free_slots(heap: &Heap) -> usize {
    heap.small.total(|arena| &arena.free)
}

fn metadata_in_use() -> usize {
    let unused = meta::unused();
    meta::mapped() - unused.len()
}

/// The figures of the whole heap.
pub fn gather(heap: &Heap) -> Stats {
    let (small, large, sweeps) = (sums(heap), heap.large.tally(), sweep::figures());
    let [small_blocks, small_bytes]: [usize; 2] = [0, 1].map(|column| small.iter().map(|sums| sums[column]).sum());
    let faults = |kind: Kind| FAULTS[kind as usize].load(Relaxed);
    Stats {
        live_blocks: small_blocks + large.blocks,
        live_bytes: small_bytes + large.bytes,
        large_blocks: large.blocks,
        large_bytes: large.bytes,
        resident_bytes: heap.small.total(|arena| &arena.resident) + large.resident + metadata_in_use(),
        mapped_bytes: heap.mapped() + meta::mapped(),
        guards: heap.common.guards.standing.load(Relaxed),
        guards_denied: heap.common.guards.denied.load(Relaxed),
        overflows: faults(Kind::Overflow),
        double_frees: faults(Kind::DoubleFree),
        invalid_frees: faults(Kind::InvalidFree),
        writes_after_free: faults(Kind::WriteAfterFree),
        wrong_sizes: faults(Kind::WrongSize),
        stale_pointers: faults(Kind::StalePointer),
        sweeps: sweeps.sweeps,
        quarantined_bytes: sweep::waiting(heap),
        held_bytes: sweeps.held,
        longest_pause_ns: sweeps.longest_pause_ns,
    }
}

/// Hands `line` the options in force, a table by class and the totals.
pub fn describe(heap: &Heap, mut line: impl FnMut(fmt::Arguments)) {
    line(format_args!("options: {:?}", heap.common.options));
    line(format_args!(
        "{:>8} {:>9} {:>11} {:>11} {:>13} {:>13}",
        "slot", "sub-bags", "slots", "live", "live bytes", "resident"
    ));
    for Row { slot_size, sub_bags, slots, live_blocks, live_bytes, resident_bytes } in rows(heap) {
        line(format_args!(
            "{slot_size:>8} {sub_bags:>9} {slots:>11} {live_blocks:>11} {live_bytes:>13} {resident_bytes:>13}"
        ));
    }
    let (all, large) = (gather(heap), heap.large.tally());
    line(format_args!("{:>8} {:>21} {:>11} {:>13} {:>13}", "large", "", large.blocks, large.bytes, large.resident));
    line(format_args!(
        "{:>8} {:>21} {:>11} {:>13} {:>13}",
        "total", "", all.live_blocks, all.live_bytes, all.resident_bytes
    ));
    let faults: usize = FAULTS.iter().map(|count| count.load(Relaxed)).sum();
    line(format_args!(
        "mapped bytes: {}; guards: {}; guards denied: {}; faults: {faults}",
        all.mapped_bytes, all.guards, all.guards_denied
    ));
    if heap.common.parked.is_some() {
        let Stats { sweeps, quarantined_bytes: waiting, held_bytes: held, longest_pause_ns: pause, .. } = all;
        line(format_args!(
            "sweeps: {sweeps}; bytes quarantined: {waiting}; held by stale pointers: {held}; longest pause: {} us",
            pause / 1000
        ));
    }
}
