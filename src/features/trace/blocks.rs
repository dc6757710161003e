//! The stacks that allocated and freed each block.

use crate::features::side_table::PerBlock;
use crate::heap::lookup::Location;
use crate::report::{Block, StackId};
use crate::sys::atomic::{AtomicU32, Relaxed};

/// Two stacks for each slot and large block. Those of a freed block stay until its place is reused.
#[derive(Default)]
pub struct BlockStacks(PerBlock<[AtomicU32; 2]>);

impl BlockStacks {
    /// The stack that allocated the block at `location`.
    pub fn allocated(&self, location: Location) -> StackId {
        self.0.at(location).map_or_else(StackId::default, |[allocated, _]| StackId(allocated.load(Relaxed)))
    }

    /// Notes both stacks of the block at `location`. Without memory for them, its reports have none.
    pub fn note(&self, location: Location, allocated: StackId, freed: StackId) {
        for (place, stack) in self.0.make_at(location).into_iter().flatten().zip([allocated, freed]) {
            place.store(stack.0, Relaxed);
        }
    }

    /// `block`, which lies at `location`, with its stacks.
    pub fn describe(&self, location: Location, block: Block) -> Block {
        let stacks = self.0.at(location).map(|stacks| stacks.each_ref().map(|stack| StackId(stack.load(Relaxed))));
        let [allocated, freed] = stacks.unwrap_or_default();
        Block { allocated, freed, ..block }
    }
}
