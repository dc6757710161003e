//! Watchpoints beside guarded blocks. Alignment leaves up to 15 bytes between a block and its guard, and there is no
//! guard before its start; a read there changes nothing, so only the CPU can tell of it.

use arrayvec::ArrayVec;
use s2alloc_inspect::Watchpoint;

use crate::features::excuses::Excuses;
use crate::features::faults::{aborts, call};
use crate::features::side_table::PerBlock;
use crate::features::{trace, verify};
use crate::heap::Heap;
use crate::heap::large::record::Large;
use crate::heap::lookup::Location;
use crate::report::{Block, Call, Entry, Fault, Kind, StackId, coverage};
use crate::sys::atomic::{AtomicU32, AtomicUsize, Relaxed};
use crate::sys::{ALIGNMENT, Lock, process};

/// The debug registers that every CPU has.
const REGISTERS: usize = 4;
/// Each takes tens of microseconds to set, so a process gets only this many.
const ALLOWANCE: usize = 2048;
const WORD: usize = size_of::<usize>();

struct Watch {
    point: Watchpoint,
    large: &'static Large,
    address: usize,
    is_after: bool,
    /// The number of the process that has the watchpoint. A child inherits none, though no fork handler may tell it so.
    owner: u64,
}

/// A watch that is no longer listed, and what was true of its block then.
struct Ended {
    watch: Watch,
    block: Block,
    is_damaged: bool,
}

fn this_process() -> u64 {
    process::facts().lineage.as_ref().map_or(0, |lineage| lineage.number())
}

/// The watchpoints in force, oldest first.
#[derive(Default)]
pub struct Watches {
    watches: Lock<ArrayVec<Watch, REGISTERS>>,
    /// How many have been set; or all, once the system has refused the first.
    spent: AtomicUsize,
    /// The stack that wrote outside each block, until its `free` finds the damage.
    writers: PerBlock<AtomicU32>,
}

impl Watches {
    /// Watches both ends of a new block, which the `stack` has allocated. The end matters more, and the latest blocks most.
    pub fn begin(&self, heap: &Heap, excuses: &Excuses, large: &'static Large, stack: StackId) {
        let (block, location) = (large.block(), Location::Large(large));
        self.writers.at(location).inspect(|writer| writer.store(0, Relaxed));
        let end = block.address + block.size;
        let after =
            (block.size == 0 || !end.is_multiple_of(ALIGNMENT)).then(|| (end, 1 << end.trailing_zeros().min(3)));
        let before = (!trace::starts_in_system(stack)).then_some((block.address - WORD, WORD));
        for (address, len) in after.into_iter().chain(before).take_while(|_| self.spent.load(Relaxed) < ALLOWANCE) {
            let is_after = address == end;
            let oldest = |watches: &[Watch]| {
                let oldest = watches.iter().position(|watch| !watch.is_after).or(is_after.then_some(0));
                oldest.filter(|_| watches.len() == REGISTERS)
            };
            self.take(heap, oldest).into_iter().for_each(|ended| self.read(heap, excuses, ended));
            let mut watches = self.watches.lock();
            if !watches.is_full() {
                // Where the program is to stop at a fault, each hit must be seen as it happens.
                let signals = trace::sees_signals() && (aborts(heap.common.options) || coverage::breaks());
                let point = Watchpoint::new(address, len, signals);
                let is_hopeless = point.is_none() && self.spent.load(Relaxed) == 0;
                if is_hopeless {
                    coverage::refuse_watchpoints();
                }
                self.spent.fetch_add(if is_hopeless { ALLOWANCE } else { 1 }, Relaxed);
                watches.extend(point.map(|point| Watch { point, large, address, is_after, owner: this_process() }));
            }
        }
    }

    /// Ends the watches of a block that is about to be freed, or with none, all of them.
    pub fn end(&self, heap: &Heap, excuses: &Excuses, of: Option<&Large>) {
        let is_its = |watch: &Watch| of.is_none_or(|large| core::ptr::eq(large, watch.large));
        while self.spent.load(Relaxed) != 0
            && let Some(ended) = self.take(heap, |watches| watches.iter().position(is_its))
        {
            self.read(heap, excuses, ended);
        }
    }

    /// Ends the watches that the program's own code has hit, and reports any damage at once.
    pub fn end_hit(&self, heap: &Heap, excuses: &Excuses) {
        let is_hit = |watch: &Watch| watch.point.hits().next().is_some();
        while let Some(ended) = self.take(heap, |watches| watches.iter().position(is_hit)) {
            let damage = ended.is_damaged.then(|| verify::large_overflow(heap, ended.watch.large)).flatten();
            self.read(heap, excuses, ended);
            damage.into_iter().for_each(|fault| heap.common.report(fault, call(heap.common.options, Entry::Access)));
        }
    }

    /// Takes out the watch that is picked. Its block cannot be freed until then.
    fn take(&self, heap: &Heap, pick: impl FnOnce(&[Watch]) -> Option<usize>) -> Option<Ended> {
        let mut watches = self.watches.lock();
        if watches.first().is_some_and(|watch| watch.owner != this_process()) {
            watches.drain(..).for_each(core::mem::forget);
        }
        let at = pick(&watches)?;
        let watch = watches.remove(at);
        let is_damaged = watch.point.hits().next().is_some() && verify::large_overflow(heap, watch.large).is_some();
        Some(Ended { block: watch.large.block(), is_damaged, watch })
    }

    /// Acts on the hits that were not libc's, whose functions read whole words past the ends of strings. Any other may be such
    /// a read too, so each instruction is reported. Naming a hit takes the loader's lock, whose holder may be allocating, so no
    /// lock is held here.
    fn read(&self, heap: &Heap, excuses: &Excuses, Ended { watch, block, is_damaged }: Ended) {
        let mut seen = ArrayVec::<_, 8>::new();
        let is_new = |pc: Option<usize>| !seen.contains(&pc) && seen.try_push(pc).is_ok();
        let mut stacks = watch.point.hits().map(Iterator::peekable).scan(is_new, |is_new, mut hit| {
            Some(is_new(hit.peek().copied()).then(|| trace::keep_unless_in_system(hit)).flatten())
        });
        if is_damaged {
            let writer = stacks.find_map(|stack| stack).zip(self.writers.make_at(Location::Large(watch.large)));
            writer.inspect(|(stack, writer)| writer.store(stack.0, Relaxed));
        } else if !excuses.has(block.address) {
            for stack in stacks.flatten() {
                let fault = Fault::new(Kind::OverRead, watch.address, Some(block));
                heap.common.report(fault, Call { entry: Entry::Watchpoint, stack });
            }
        }
    }

    /// The stack that was seen to write outside the block at `location`.
    pub fn writer(&self, location: Location) -> StackId {
        StackId(self.writers.at(location).map_or(0, |writer| writer.load(Relaxed)))
    }

    /// See [`Lock::freeze`].
    pub fn freeze(&self) {
        self.watches.freeze();
    }

    /// See [`Lock::thaw`]. A child has inherited none.
    pub fn thaw(&self, in_child: bool) {
        if in_child && let Some(mut watches) = self.watches.try_lock() {
            watches.drain(..).for_each(core::mem::forget);
        }
        self.watches.thaw();
    }
}
