//! Gathering the heap's figures, and printing them.
//!
//! A caller may have only 4 KiB of stack to spare, so nothing here keeps an array over all classes.

use core::fmt;

use super::totals::Stats;
use crate::features::sweep;
use crate::heap::Heap;
use crate::heap::small::class::{CLASSES, Class};
use crate::report::Kind;
use crate::sys::atomic::{AtomicUsize, Relaxed};
use crate::sys::{meta, page_size};

/// How many classes one walk over the sub-bags sums. Fewer take less stack, and more walks.
const CLASSES_PER_PASS: usize = 32;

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

/// The live blocks of one class, and their bytes. Threads that run meanwhile may be counted in part.
fn live(heap: &Heap, class: Class) -> (usize, usize) {
    let (mut blocks, mut bytes) = (0usize, 0usize);
    for tallies in core::iter::successors(Some(heap.small.tallies), |tallies| tallies.next.get()) {
        let [more_blocks, more_bytes] = &tallies.by_class[class.index()];
        blocks = blocks.wrapping_add(more_blocks.load(Relaxed));
        bytes = bytes.wrapping_add(more_bytes.load(Relaxed));
    }
    // A block's `free` may have been counted, and not its `malloc`.
    let at_least_zero = |sum: usize| sum.cast_signed().max(0).cast_unsigned();
    (at_least_zero(blocks), at_least_zero(bytes))
}

/// The figures of each class that has sub-bags. This reads every sub-bag's header once in each pass, and no record.
pub fn rows(heap: &Heap) -> Rows<'_> {
    Rows { heap, next_class: 0, pass: [SubBagSums::default(); CLASSES_PER_PASS] }
}

/// See [`rows`].
pub struct Rows<'a> {
    heap: &'a Heap,
    next_class: usize,
    /// The sums of the classes in the current pass.
    pass: [SubBagSums; CLASSES_PER_PASS],
}

#[derive(Clone, Copy, Default)]
struct SubBagSums {
    sub_bags: usize,
    slots: usize,
    resident_pages: usize,
}

impl Rows<'_> {
    /// Sums the sub-bags of the classes from `next_class` on.
    fn start_pass(&mut self) {
        self.pass.fill(SubBagSums::default());
        for sub_bag in self.heap.small.directory.every() {
            let place = sub_bag.class.index().checked_sub(self.next_class);
            if let Some(sums) = place.and_then(|place| self.pass.get_mut(place)) {
                sums.sub_bags += 1;
                sums.slots += sub_bag.usable.get();
                sums.resident_pages += sub_bag.resident.load(Relaxed).count_ones() as usize;
            }
        }
    }
}

impl Iterator for Rows<'_> {
    type Item = Row;

    fn next(&mut self) -> Option<Row> {
        while self.next_class < CLASSES {
            let (class, place) = (Class::new(self.next_class), self.next_class % CLASSES_PER_PASS);
            if place == 0 {
                self.start_pass();
            }
            self.next_class += 1;
            let SubBagSums { sub_bags, slots, resident_pages } = self.pass[place];
            if sub_bags != 0 {
                let (live_blocks, live_bytes) = live(self.heap, class);
                let (slot_size, resident_bytes) = (class.slot_size(), resident_pages * page_size());
                return Some(Row { slot_size, sub_bags, slots, live_blocks, live_bytes, resident_bytes });
            }
        }
        None
    }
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
    let (mut small_blocks, mut small_bytes) = (0, 0);
    for class in Class::all() {
        let (blocks, bytes) = live(heap, class);
        small_blocks += blocks;
        small_bytes += bytes;
    }
    let (large, sweeps) = (heap.large.tally(), sweep::figures());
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
        bad_accesses: faults(Kind::BadAccess),
        uses_after_free: faults(Kind::UseAfterFree),
        over_reads: faults(Kind::OverRead),
        mismatched_frees: faults(Kind::MismatchedFree),
        overlaps: faults(Kind::Overlap),
        leaks: faults(Kind::Leak),
        indirect_leaks: faults(Kind::IndirectLeak),
        crashes: faults(Kind::Crash),
        faults: Kind::ALL.into_iter().map(faults).sum(),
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
    for Row { slot_size, sub_bags, slots, live_blocks, live_bytes, resident_bytes } in &mut rows(heap) {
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
    line(format_args!(
        "mapped bytes: {}; guards: {}; guards denied: {}; faults: {}",
        all.mapped_bytes, all.guards, all.guards_denied, all.faults
    ));
    if heap.common.parked.is_some() {
        let Stats { sweeps, quarantined_bytes: waiting, held_bytes: held, longest_pause_ns: pause, .. } = all;
        line(format_args!(
            "sweeps: {sweeps}; bytes quarantined: {waiting}; held by stale pointers: {held}; longest pause: {} us",
            pause / 1000
        ));
    }
}
