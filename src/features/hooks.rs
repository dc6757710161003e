//! The features that look at each block as it comes and goes.

use super::contexts::Context;
use super::countdown::LaneHooks;
use super::excuses::Excuses;
use super::ids::Ids;
use super::leaks::meant;
use super::limit::Limit;
use super::mismatch::Families;
use super::profile::{EVERY_BLOCK, Profile};
use super::sample::{Guarded, Watches, is_guarded};
use super::trace::{self, BlockStacks};
use super::uses::Uses;
use crate::heap::large::record::Large;
use crate::heap::lookup::Location;
use crate::heap::request::{Claim, Request, Resized};
use crate::heap::small::class::Class;
use crate::heap::small::sub_bag::SubBag;
use crate::heap::{Heap, Retired};
use crate::options::Key;
use crate::report::{Block, Call, Family, Fault, Kind, StackId, coverage};
use crate::sys::{Disowned, Readable, Shortcut};

/// What an allocation has been chosen for.
#[derive(Clone, Copy)]
pub struct Due {
    is_guarded: bool,
    /// The bytes that it stands for in the profile.
    weight: Option<usize>,
}

/// Each method wraps one of the heap's calls, and adds little to it while those features are unused.
pub struct BlockHooks {
    /// The heap whose calls they wrap.
    pub heap: &'static Heap,
    /// For `copies`, which finds them here in fewer steps.
    pub(super) sub_bags: Shortcut<SubBag, 12>,
    /// For `limit`.
    pub limit: Limit,
    /// For tagged pointers.
    pub ids: Ids,
    /// For `watchpoints=on`.
    pub watches: Watches,
    /// For `trace`, and guarded blocks.
    pub stacks: BlockStacks,
    /// For `heap_profile`.
    pub profile: Profile,
    pub(super) excuses: Excuses,
    pub(super) uses: Option<Uses>,
    pub(super) families: Option<Families>,
    guarded: Option<Guarded>,
}

impl BlockHooks {
    /// Those of `heap`. A feature for which there is no memory stays off.
    pub fn new(heap: &'static Heap) -> Self {
        let (options, (ids, watches, stacks, excuses)) = (&heap.common.options, Default::default());
        let (uses, profile, guarded) = (Uses::new(options), Profile::new(options), Guarded::new(heap));
        let (limit, families) =
            (Limit::new(options.get(Key::Limit)), options.is_on(Key::Mismatch).then(Families::default));
        let sub_bags = heap.small.directory.shortcut.clone();
        Self { heap, sub_bags, limit, ids, watches, stacks, excuses, uses, profile, families, guarded }
    }

    /// Whether they must see every call. Otherwise they need only the blocks that are due, and those that are watched.
    pub fn see_every_call(&self) -> bool {
        self.limit.is_set()
            || self.is_tracing()
            || self.profile.mean() == EVERY_BLOCK
            || self.families.is_some()
            || self.uses.as_ref().is_some_and(Uses::tags)
            || self.guarded.as_ref().is_some_and(Guarded::goes_by_site)
    }

    /// Whether a lane must count down to the next block that is due.
    pub fn count_down(&self) -> bool {
        self.guarded.is_some() || self.profile.mean() != 0
    }

    /// Whether a lane must keep the shadow.
    pub fn mark(&self) -> bool {
        self.uses.is_some()
    }

    /// What a new thread needs for those.
    pub fn for_lane(&self) -> LaneHooks {
        LaneHooks {
            calls: self.guarded.as_ref().map_or(usize::MAX, |guarded| guarded.countdown(self.heap)),
            bytes: usize::MAX,
            profile_changes: 0,
            shadow: self.uses.as_ref().map(|uses| uses.shadow),
        }
    }

    /// Whether the profile has been switched since a thread drew its countdown.
    #[inline(always)]
    pub fn is_outdated(&self, own: &LaneHooks) -> bool {
        own.profile_changes != self.profile.changes()
    }

    /// Draws that anew.
    pub fn renew_countdown(&self, own: &mut LaneHooks) {
        own.profile_changes = self.profile.changes();
        own.bytes = self.profile.countdown(&self.heap.common.secrets);
    }

    fn is_tracing(&self) -> bool {
        self.heap.common.options.is_on(Key::Trace)
    }

    /// Counts a request, against the thread's `own` countdowns if it has any. A block that has a name stays in its context.
    #[inline]
    pub fn due(&self, mut own: Option<&mut LaneHooks>, request: Request, context: Option<Context>, call: Call) -> Due {
        let calls = own.as_mut().map(|own| &mut own.calls);
        let is_due = self.guarded.as_ref().is_some_and(|guarded| guarded.is_due(self.heap, calls, request, call.stack));
        Due { is_guarded: is_due && !matches!(context, Some(Context::Named(_))), weight: self.weigh(own, request.size) }
    }

    #[inline]
    fn weigh(&self, own: Option<&mut LaneHooks>, size: usize) -> Option<usize> {
        self.profile.weigh(&self.heap.common.secrets, own.map(|own| &mut own.bytes), size)
    }

    /// Serves a request, by `allocate` unless it is guarded; or fails, if that would pass the limit.
    #[inline]
    pub fn allocate(
        &self,
        due: Due,
        request: Request,
        call: Call,
        allocate: impl FnOnce() -> Option<usize>,
    ) -> Option<usize> {
        let address = due.is_guarded.then(|| self.allocate_guarded(request, call)).flatten().or_else(|| {
            let cost = || self.cost(request);
            let address = self.limit.charge(cost).then(allocate)?;
            match address {
                Some(address) => self.note_stacks(address, call.stack, StackId::default()),
                None => self.limit.refund(cost),
            }
            address
        })?;
        self.excuses.forget(address);
        if self.is_tracing() {
            self.note_for_check(address);
        }
        if let Some(weight) = due.weight {
            self.charge(address, request.size, weight, call);
        }
        Some(self.uses.as_ref().map_or(address, |uses| uses.allocated(self.heap, &self.ids, address, request.size)))
    }

    #[inline(never)]
    fn note_for_check(&self, address: usize) {
        // A large block has guards and faults once it is freed, as a guarded one does.
        coverage::count_block(self.heap.small.directory.at(address).is_none());
        if meant::are_new_blocks_meant() {
            meant::keep(address);
        }
    }

    /// What a request counts against the limit.
    fn cost(&self, request: Request) -> usize {
        self.heap.common.classes.of(request.padded()).map_or(request.size, Class::slot_size)
    }

    /// A guarded block counts as a plain one of its size would, so that the limit does not depend on chance.
    #[inline(never)]
    fn allocate_guarded(&self, request: Request, call: Call) -> Option<usize> {
        let cost = || self.cost(Request::new(request.size));
        self.limit.charge(cost).then_some(())?;
        let address = self.guarded.as_ref().and_then(|guarded| guarded.allocate(self.heap, request, call));
        let Some(large) = address.and_then(|address| self.heap.large.index.find(address)) else {
            self.limit.refund(cost);
            return None;
        };
        self.stacks.note(Location::Large(large), self.stack_of_guarded(large, false, call), StackId::default());
        if self.heap.common.options.is_on(Key::Watchpoints) && self.is_tracing() && trace::can_name_hits() {
            self.watches.begin(self.heap, &self.excuses, large, call.stack);
        }
        address
    }

    fn stack_of_guarded(&self, large: &Large, is_freed: bool, call: Call) -> StackId {
        if self.is_tracing() { call.stack } else { trace::capture_at(2 * large.number + usize::from(is_freed)) }
    }

    #[inline(never)]
    fn charge(&self, address: usize, size: usize, weight: usize, call: Call) {
        if let Some(location) = self.heap.locate(address) {
            self.profile.charge(location, size, weight, if self.is_tracing() { call.stack } else { trace::capture() });
        }
    }

    /// Has `retire` end a block, unless the pointer's tag is stale. The answer is memory that may go on its way, which for
    /// a guarded block is that of an earlier one.
    #[inline]
    pub fn retire(
        &self,
        mut disowned: Disowned,
        call: Call,
        retire: impl FnOnce(&mut Disowned) -> Option<Retired>,
    ) -> Option<Retired> {
        self.untag(&mut disowned, call)?;
        if self.see_every_call() {
            self.before_release(disowned.pointer(), call);
        }
        let retired = retire(&mut disowned)?;
        let (location, cost) = match &retired {
            Retired::Small(slot) => (Location::Slot(slot.slot()), slot.span().len()),
            Retired::Large(large) if is_guarded(large) => {
                (Location::Large(large), self.cost(Request::new(large.block().size)))
            }
            Retired::Large(large) => (Location::Large(large), large.block().size),
        };
        self.ids.clear(location);
        if call.stack != StackId::default() {
            self.stacks.note(location, self.stacks.of(location)[0], call.stack);
        }
        self.limit.refund(|| cost);
        self.profile.credit(location);
        self.uses.iter().for_each(|uses| location.block().into_iter().for_each(|(block, _)| uses.freed(block)));
        match (retired, &self.guarded) {
            (Retired::Large(large), Some(guarded)) if is_guarded(large) => {
                self.stacks.note(location, self.stacks.of(location)[0], self.stack_of_guarded(large, true, call));
                guarded.hold(large).map(Retired::Large)
            }
            (retired, _) => Some(retired),
        }
    }

    /// The location and the block, if a live one starts at `address`.
    pub fn live_at(&self, address: usize) -> Option<(Location, Block)> {
        let location = self.heap.locate(address)?;
        Some((location, location.live_block().filter(|block| block.address == address)?))
    }

    /// Checks what must be checked while the block at `address` is still live, before `free` or `realloc` has it.
    #[inline(never)]
    fn before_release(&self, address: usize, call: Call) {
        let Some((location, block)) = self.live_at(address) else { return };
        if let Some(fault) =
            self.families.as_ref().and_then(|families| families.release(location, block, Family::Malloc))
        {
            self.heap.common.report(fault, call);
        }
        if let Location::Large(large) = location {
            self.watches.end(self.heap, &self.excuses, Some(large));
        }
    }

    /// Gives up the addresses of freed guarded blocks, when the system refuses others.
    pub fn reclaim_addresses(&self) {
        self.guarded.iter().for_each(|guarded| guarded.unmap_freed(self.heap));
    }

    /// Looks at every watchpoint for the last time.
    pub fn end_watches(&self) {
        self.watches.end(self.heap, &self.excuses, None);
    }

    /// Has `resize` make a block `size` bytes long, unless the pointer's tag is stale or that would pass the limit. A
    /// guarded block always moves, and is checked when it is freed.
    #[inline]
    pub fn resize(
        &self,
        mut disowned: Disowned,
        claim: Claim,
        size: usize,
        call: Call,
        resize: impl FnOnce(&mut Disowned) -> Resized,
    ) -> Option<Resized> {
        self.untag(&mut disowned, call)?;
        if self.see_every_call() {
            self.before_release(disowned.pointer(), call);
        }
        let Some((location, old)) = self.live_at(disowned.pointer()) else { return Some(resize(&mut disowned)) };
        let (gain, loss) = match location {
            Location::Large(large) if is_guarded(large) => {
                let wrong = |detail| Fault::new(Kind::WrongSize, old.address, Some(old)).with(detail);
                claim
                    .mismatch(old.address, old.size)
                    .into_iter()
                    .for_each(|it| self.heap.common.report(wrong(it), call));
                return Some(Resized::MustMove(old.size));
            }
            Location::Large(_) => (size.saturating_sub(old.size), old.size.saturating_sub(size)),
            // A slot counts against the limit whatever it holds.
            Location::Slot(_) => (0, 0),
        };
        let resized = self.limit.charge(|| gain).then(|| resize(&mut disowned))?;
        self.limit.refund(|| if matches!(resized, Resized::To(_)) { loss } else { gain });
        if let Resized::To(address) = resized {
            if address != old.address {
                self.note_stacks(old.address, self.stacks.of(location)[0], call.stack);
            }
            self.note_stacks(address, call.stack, StackId::default());
            if self.is_tracing() && meant::are_new_blocks_meant() {
                meant::keep(address);
            }
            self.profile.credit(location);
            self.uses.iter().for_each(|uses| uses.resized(&self.ids, location, old, Block { address, size }));
        }
        Some(resized)
    }

    /// To the profile, a block that has been resized is a new one.
    #[inline]
    pub fn profile_anew(&self, own: Option<&mut LaneHooks>, address: usize, size: usize, call: Call) {
        if let Some(weight) = self.weigh(own, size) {
            self.charge(address, size, weight, call);
        }
    }

    #[inline]
    fn untag(&self, disowned: &mut Disowned, call: Call) -> Option<()> {
        self.ids.admit(self.heap, disowned.pointer(), Kind::DoubleFree, || call).then(|| disowned.untag())
    }

    #[inline]
    fn note_stacks(&self, address: usize, allocated: StackId, freed: StackId) {
        if self.is_tracing() {
            self.heap.locate(address).into_iter().for_each(|location| self.stacks.note(location, allocated, freed));
        }
    }
}
