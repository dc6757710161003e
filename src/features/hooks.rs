//! The features that look at each block as it comes and goes: `limit`, IDs and `trace`.

use super::ids::Ids;
use super::limit::Limit;
use super::trace::BlockStacks;
use crate::heap::lookup::Location;
use crate::heap::request::{Request, Resized};
use crate::heap::small::class::Class;
use crate::heap::{Heap, Retired};
use crate::options::Key;
use crate::report::{Call, Kind, StackId};
use crate::sys::{Disowned, Readable};

/// Each method wraps one of the heap's calls, and adds nothing to it while those features are unused.
pub struct BlockHooks {
    heap: &'static Heap,
    /// For `limit`.
    pub limit: Limit,
    /// For tagged pointers.
    pub ids: Ids,
    /// For `trace=on`.
    pub stacks: BlockStacks,
}

impl BlockHooks {
    /// Those of `heap`.
    pub fn new(heap: &'static Heap) -> Self {
        let (ids, stacks) = Default::default();
        Self { heap, limit: Limit::new(heap.common.options.get(Key::Limit)), ids, stacks }
    }

    /// Whether they must see every call. Otherwise only tagged blocks need them, and those are watched.
    pub fn see_every_call(&self) -> bool {
        self.limit.is_set() || self.heap.common.options.is_on(Key::Trace)
    }

    /// Has `allocate` serve a request, unless that would pass the limit.
    #[inline]
    pub fn allocate(&self, request: Request, call: Call, allocate: impl FnOnce() -> Option<usize>) -> Option<usize> {
        let cost = || self.heap.common.classes.of(request.padded()).map_or(request.size, Class::slot_size);
        let address = self.limit.charge(cost).then(allocate)?;
        match address {
            Some(address) => self.note_stacks(address, call.stack, StackId::default()),
            None => self.limit.refund(cost),
        }
        address
    }

    /// Has `retire` end a block, unless the pointer's tag is stale.
    #[inline]
    pub fn retire(
        &self,
        mut disowned: Disowned,
        call: Call,
        retire: impl FnOnce(&mut Disowned) -> Option<Retired>,
    ) -> Option<Retired> {
        self.untag(&mut disowned, call)?;
        let retired = retire(&mut disowned)?;
        let (location, cost) = match &retired {
            Retired::Small(slot) => (Location::Slot(slot.slot()), slot.span().len()),
            Retired::Large(large) => (Location::Large(large), large.block().size),
        };
        self.ids.clear(location);
        if call.stack != StackId::default() {
            self.stacks.note(location, self.stacks.allocated(location), call.stack);
        }
        self.limit.refund(|| cost);
        Some(retired)
    }

    /// Has `resize` make a block `size` bytes long, unless the pointer's tag is stale or that would pass the limit.
    #[inline]
    pub fn resize(
        &self,
        mut disowned: Disowned,
        size: usize,
        call: Call,
        resize: impl FnOnce(&mut Disowned) -> Resized,
    ) -> Option<Resized> {
        self.untag(&mut disowned, call)?;
        let (address, location) = (disowned.pointer(), self.heap.locate(disowned.pointer()));
        // A slot counts against the limit whatever it holds.
        let large = location.filter(|location| matches!(location, Location::Large(_))).and_then(Location::live_block);
        let (gain, loss) = large.map_or((0, 0), |old| (size.saturating_sub(old.size), old.size.saturating_sub(size)));
        let resized = self.limit.charge(|| gain).then(|| resize(&mut disowned))?;
        self.limit.refund(|| if matches!(resized, Resized::To(_)) { loss } else { gain });
        if let (Resized::To(now), Some(location)) = (resized, location) {
            if now != address {
                self.note_stacks(address, self.stacks.allocated(location), call.stack);
            }
            self.note_stacks(now, call.stack, StackId::default());
        }
        Some(resized)
    }

    #[inline]
    fn untag(&self, disowned: &mut Disowned, call: Call) -> Option<()> {
        self.ids.admit(self.heap, disowned.pointer(), Kind::DoubleFree, || call).then(|| disowned.untag())
    }

    #[inline]
    fn note_stacks(&self, address: usize, allocated: StackId, freed: StackId) {
        if self.heap.common.options.is_on(Key::Trace) {
            self.heap.locate(address).into_iter().for_each(|location| self.stacks.note(location, allocated, freed));
        }
    }
}
