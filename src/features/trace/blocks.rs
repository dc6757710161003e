//! The stacks that allocated and freed each block.

use crate::features::side_table::PerBlock;
use crate::heap::lookup::Location;
use crate::report::StackId;
use crate::sys::atomic::{AtomicU32, Relaxed};

/// Two stacks for each slot and large block. Those of a freed block stay until its place is reused.
#[derive(Default)]
pub struct BlockStacks(PerBlock<[AtomicU32; 2]>);

impl BlockStacks {
    /// The stacks that allocated and freed the block at `location`.
    pub fn of(&self, location: Location) -> [StackId; 2] {
        self.0
            .at(location)
            .map(|stacks| stacks.each_ref().map(|stack| StackId(stack.load(Relaxed))))
            .unwrap_or_default()
    }

    /// Notes both stacks of the block at `location`. Without memory for them, its reports have none.
    pub fn note(&self, location: Location, allocated: StackId, freed: StackId) {
        for (place, stack) in self.0.make_at(location).into_iter().flatten().zip([allocated, freed]) {
            place.store(stack.0, Relaxed);
        }
    }
}
