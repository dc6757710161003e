//! Statistics. They are read from the records when asked for, so the hot path counts nothing.

use core::fmt;

use super::Heap;
use super::class::Class;
use crate::features::sweep::{self, SweepTarget};
use crate::report::Kind;
use crate::sys::atomic::Relaxed;
use crate::sys::{meta, page_size};

/// The heap's figures. While other threads run they are not those of a single moment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Blocks that have been allocated and not freed.
    pub live_blocks: usize,
    /// The bytes that were asked for in those.
    pub live_bytes: usize,
    /// Those of the live blocks that are large, with a mapping each.
    pub large_blocks: usize,
    /// The bytes that were asked for in those.
    pub large_bytes: usize,
    /// Bytes of pages that have been handed out and not given back, and of metadata. Pages that the
    /// program has never touched count too.
    pub resident_bytes: usize,
    /// Bytes of address space, metadata included.
    pub mapped_bytes: usize,
    /// Guards in place.
    pub guards: usize,
    /// Guards that the budget of mappings, or the system, has denied.
    pub guards_denied: usize,
    /// Overflows found.
    pub overflows: usize,
    /// Double frees found.
    pub double_frees: usize,
    /// Invalid frees found.
    pub invalid_frees: usize,
    /// Writes after free found.
    pub writes_after_free: usize,
    /// Sized frees found to give the wrong size.
    pub wrong_sizes: usize,
    /// Tagged pointers that failed their check.
    pub stale_pointers: usize,
    /// Sweeps completed.
    pub sweeps: usize,
    /// Freed bytes that wait for a sweep.
    pub quarantined_bytes: usize,
    /// Those that the last sweep found stale pointers to.
    pub held_bytes: usize,
    /// The longest time for which a sweep has stopped the program, in nanoseconds.
    pub longest_pause_ns: usize,
}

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

impl Heap {
    /// The figures of one class, or of all.
    fn row(&self, class: Option<Class>) -> Row {
        let mut row = Row { slot_size: class.map_or(0, Class::slot_size), ..Row::default() };
        for sub_bag in self.every_sub_bag().filter(|sub_bag| class.is_none_or(|class| class == sub_bag.class())) {
            row.sub_bags += 1;
            row.slots += sub_bag.usable.get();
            row.resident_bytes += sub_bag.resident.load(Relaxed).count_ones() as usize * page_size();
            for record in sub_bag.cells().map(|slot| slot.record()).filter(|record| record.is_live()) {
                row.live_blocks += 1;
                row.live_bytes += record.place().size;
            }
        }
        row
    }

    /// The figures of each class that has sub-bags.
    pub fn rows(&self) -> impl Iterator<Item = Row> {
        let used = self.every_sub_bag().fold(0u128, |used, sub_bag| used | 1 << sub_bag.class().index());
        Class::all().filter(move |class| used >> class.index() & 1 != 0).map(|class| self.row(Some(class)))
    }

    /// The slots that arenas hold free.
    pub fn free_slots(&self) -> usize {
        self.every_sub_bag().map(|sub_bag| sub_bag.free.get()).sum()
    }

    /// The figures of the whole heap.
    pub fn stats(&self) -> Stats {
        let (small, large, sweeps) = (self.row(None), self.large.figures(), sweep::figures());
        let (guards, guards_denied) = self.guards.counts();
        let faults = |kind: Kind| self.faults[kind as usize].load(Relaxed);
        Stats {
            live_blocks: small.live_blocks + large.blocks,
            live_bytes: small.live_bytes + large.bytes,
            large_blocks: large.blocks,
            large_bytes: large.bytes,
            resident_bytes: small.resident_bytes + large.resident + meta::used(),
            mapped_bytes: self.pool.lock().frontier.mapped + self.large.mapped() + meta::mapped(),
            guards,
            guards_denied,
            overflows: faults(Kind::Overflow),
            double_frees: faults(Kind::DoubleFree),
            invalid_frees: faults(Kind::InvalidFree),
            writes_after_free: faults(Kind::WriteAfterFree),
            wrong_sizes: faults(Kind::WrongSize),
            stale_pointers: faults(Kind::StalePointer),
            sweeps: sweeps.sweeps,
            quarantined_bytes: self.waiting(),
            held_bytes: sweeps.held,
            longest_pause_ns: sweeps.longest_pause_ns,
        }
    }

    /// Hands `line` the options in force, a table by class and the totals.
    pub fn describe(&self, mut line: impl FnMut(fmt::Arguments)) {
        line(format_args!("options: {:?}", self.options));
        line(format_args!(
            "{:>8} {:>9} {:>11} {:>11} {:>13} {:>13}",
            "slot", "sub-bags", "slots", "live", "live bytes", "resident"
        ));
        for Row { slot_size, sub_bags, slots, live_blocks, live_bytes, resident_bytes } in self.rows() {
            line(format_args!(
                "{slot_size:>8} {sub_bags:>9} {slots:>11} {live_blocks:>11} {live_bytes:>13} {resident_bytes:>13}"
            ));
        }
        let (all, large) = (self.stats(), self.large.figures());
        line(format_args!("{:>8} {:>21} {:>11} {:>13} {:>13}", "large", "", large.blocks, large.bytes, large.resident));
        line(format_args!(
            "{:>8} {:>21} {:>11} {:>13} {:>13}",
            "total", "", all.live_blocks, all.live_bytes, all.resident_bytes
        ));
        let faults: usize = self.faults.iter().map(|count| count.load(Relaxed)).sum();
        line(format_args!(
            "mapped bytes: {}; guards: {}; guards denied: {}; faults: {faults}",
            all.mapped_bytes, all.guards, all.guards_denied
        ));
        if self.has_sweep {
            let Stats { sweeps, quarantined_bytes: waiting, held_bytes: held, longest_pause_ns: pause, .. } = all;
            line(format_args!(
                "sweeps: {sweeps}; bytes quarantined: {waiting}; held by stale pointers: {held}; longest pause: {} us",
                pause / 1000
            ));
        }
    }
}
