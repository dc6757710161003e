//! Watchpoints beside guarded blocks. Alignment leaves up to 15 bytes between a block and its guard, and there is no
//! guard before its start; a read there changes nothing, so only the CPU can tell of it.

use arrayvec::ArrayVec;
use s2alloc_inspect::Watchpoint;

use crate::features::excuses::Excuses;
use crate::features::side_table::PerBlock;
use crate::features::{trace, verify};
use crate::heap::Heap;
use crate::heap::large::record::Large;
use crate::heap::lookup::Location;
use crate::report::{Call, Entry, Fault, Kind, StackId};
use crate::sys::atomic::{AtomicU32, AtomicUsize, Relaxed};
use crate::sys::{ALIGNMENT, Lock};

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
            let (mut watches, is_after) = (self.watches.lock(), address == end);
            if watches.is_full() {
                let Some(oldest) = watches.iter().position(|watch| !watch.is_after).or(is_after.then_some(0)) else {
                    return;
                };
                self.read(heap, excuses, watches.remove(oldest));
            }
            let point = Watchpoint::new(address, len);
            let is_hopeless = point.is_none() && self.spent.load(Relaxed) == 0;
            self.spent.fetch_add(if is_hopeless { ALLOWANCE } else { 1 }, Relaxed);
            watches.extend(point.map(|point| Watch { point, large, address, is_after }));
        }
    }

    /// Ends the watches of a block that is about to be freed, or with none, all of them.
    pub fn end(&self, heap: &Heap, excuses: &Excuses, of: Option<&Large>) {
        if self.spent.load(Relaxed) != 0 {
            let mut watches = self.watches.lock();
            while let Some(at) =
                watches.iter().position(|watch| of.is_none_or(|large| core::ptr::eq(large, watch.large)))
            {
                self.read(heap, excuses, watches.remove(at));
            }
        }
    }

    /// Acts on the first hit that was not libc's, whose functions read whole words past the ends of strings.
    fn read(&self, heap: &Heap, excuses: &Excuses, Watch { point, large, address, .. }: Watch) {
        let Some(stack) = point.hits().find_map(trace::keep_unless_in_system) else { return };
        drop(point);
        if verify::large_overflow(heap, large).is_some() {
            self.writers.make_at(Location::Large(large)).inspect(|writer| writer.store(stack.0, Relaxed));
        } else if !excuses.has(large.block().address) {
            let fault = Fault::new(Kind::OverRead, address, Some(large.block()));
            heap.common.report(fault, Call { entry: Entry::Watchpoint, stack });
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
