//! A thread's cache: a bin for each class of small slots, which opens and deepens as the thread uses it.

use super::budget::BinBudget;
use crate::defence::canary::Canary;
use crate::defence::secrets::{Generator, ThreadSecrets};
use crate::heap::request::{Claim, Request, Resized};
use crate::heap::small::bin::Bin;
use crate::heap::small::blocks::SmallBlocks;
use crate::heap::small::class::{BIN_SCALE, BINS, Checks, Class, LARGEST_IN_BIN};
use crate::heap::small::sub_bag::{FreeRoute, FreeSlot, LiveSlot, OpenSlot, SubBag};
use crate::heap::small::tally::Tallies;
use crate::heap::small::window::Window;
use crate::heap::small::{damage, refill, resize};
use crate::report::Call;
use crate::sys::{ALIGNMENT, Baseline, Disowned, Isa, Place, Shortcut, meta, opaque_mut, prefetch};

/// A bin opens once its class has moved this many slots singly.
const QUIET_SLOTS: u16 = 8;
/// It gets a window once it has moved enough to fill one this many times.
const WINDOW_ROUNDS: u16 = 12;
/// After this many visits at which a bin could not grow, the next in turn shrinks.
const PATIENCE: usize = 256;

/// A thread's bins, by class.
#[repr(C)]
pub struct Bins {
    all: &'static mut [Bin; BINS],
    /// The bin for each size, in units of 16 bytes; times [`BIN_SCALE`].
    by_size: &'static [u16; LARGEST_IN_BIN / ALIGNMENT],
}

impl Bins {
    /// The bin that serves a request, after its class.
    #[inline(always)]
    pub fn for_request(&mut self, request: Request) -> Option<(Class, &mut Bin)> {
        let index = usize::from(*self.by_size.get(request.padded() / ALIGNMENT)?) / BIN_SCALE % BINS;
        Some((Class::new(index), opaque_mut(&mut self.all[index])))
    }

    /// The bin that takes a sub-bag's freed slots.
    #[inline(always)]
    pub fn for_sub_bag(&mut self, sub_bag: &SubBag) -> &mut Bin {
        opaque_mut(&mut self.all[sub_bag.bin()])
    }
}

/// The first three fields are all that the hot path reads of the heap.
#[repr(C)]
pub struct Cache {
    /// The key, and the generator of slots and offsets.
    pub secrets: ThreadSecrets,
    sub_bags: Shortcut<SubBag, 12>,
    /// The bins.
    pub bins: Bins,
    /// The heap's small blocks.
    pub small: &'static SmallBlocks,
    /// This thread's counts of blocks.
    pub tallies: &'static Tallies,
    /// It seeds the generator in `secrets`, once for each batch.
    pub generator: Generator,
    /// The arena that it refills from.
    pub arena: usize,
    /// About how many slots each class has moved, while its bin was growing.
    traffic: [u16; BINS],
    /// The windows that bins have given up, for when they may have them again.
    put_away: &'static mut [Window],
    budget: BinBudget,
    /// The visits at which a bin could not grow.
    refusals: usize,
    /// The bin that is shrunk next, if it is open.
    next_to_shrink: usize,
}

impl Cache {
    /// Allocates, if that takes nothing but a bin. All of the heap's classes have these `checks`.
    #[inline(always)]
    pub fn try_allocate(&mut self, isa: impl Isa, checks: Checks, request: Request) -> Option<usize> {
        self.bins.for_request(request)?.1.allocate(isa, &mut self.secrets, checks, request)
    }

    /// Frees a block, if that takes nothing but a bin. It must have any size that is `claimed`.
    #[inline(always)]
    pub fn try_free(
        &mut self,
        isa: impl Isa,
        checks: Checks,
        disowned: &mut Disowned,
        claimed: Option<usize>,
    ) -> Option<()> {
        let live = self.find(isa, disowned, claimed)?;
        self.bins.for_sub_bag(live.array()).free(isa, self.secrets.key, checks, live)
    }

    /// [`Self::try_free`] for a block that `realloc` has copied, and whose canary that same call has checked.
    #[inline(always)]
    pub fn try_free_copied(&mut self, isa: impl Isa, checks: Checks, disowned: &mut Disowned) -> Option<()> {
        let live = self.look_up(disowned)?;
        self.bins.for_sub_bag(live.array()).free(isa, self.secrets.key, checks, live)
    }

    /// The small block that starts at the pointer, if it is live and is not watched.
    #[inline(always)]
    fn look_up<'a>(&self, disowned: &'a mut Disowned) -> Option<LiveSlot<'a>> {
        let even_watched = false;
        LiveSlot::find(self.sub_bags.get(disowned.pointer())?, disowned, even_watched)
    }

    /// The small block that starts at the pointer, if it is live, is not watched, has any size that is `claimed` and
    /// has not overflowed. Nothing in the heap's memory is trusted.
    #[inline(always)]
    pub fn find<'a>(&self, isa: impl Isa, disowned: &'a mut Disowned, claimed: Option<usize>) -> Option<LiveSlot<'a>> {
        // The block and its record are both likely to be far away, so they are fetched together.
        prefetch(disowned.pointer());
        let live = self.look_up(disowned)?;
        let has_size = claimed.is_none_or(|size| size == live.place().size);
        (has_size
            && Canary::of(isa, self.secrets.key, live.block_span(), Place::at_start(live.place().size)).is_intact())
        .then_some(live)
    }

    /// Grows a sound block where it is, or finds that it must be copied. A block that shrinks in place is left alone.
    /// The heap's checks may be `known`.
    #[inline(always)]
    pub fn try_resize(
        &self,
        isa: impl Isa,
        known: Option<Checks>,
        disowned: &mut Disowned,
        claim: Claim,
        size: usize,
    ) -> Option<Resized> {
        if claim.align.is_some_and(|align| disowned.pointer() & align.saturating_sub(1) != 0) {
            return None;
        }
        let live = self.find(isa, disowned, claim.size)?;
        let (class, old_size) = (live.array().class, live.place().size);
        if !resize::fits(&live, size) {
            return Some(Resized::MustMove(old_size));
        }
        let gain = size.checked_sub(old_size)?;
        let address = resize::resize(isa, self.secrets.key, self.small.checks(known, class).atomic, live, size)?;
        self.tallies.of(class).count(0, gain as isize);
        Some(Resized::To(address))
    }

    /// Allocates in `class`, refilling its bin if need be.
    pub fn allocate(&mut self, class: Class, request: Request, call: Call) -> Option<usize> {
        let slot = damage::first_sound(self.small.common, || self.next_slot(class, call), call)?;
        self.allocate_in_slot(class, slot, request)
    }

    fn next_slot(&mut self, class: Class, call: Call) -> Option<FreeSlot> {
        let checks = self.small.common.classes.plan(class).checks;
        if let Some(slot) = self.bins.all[class.bin()].take(checks, &mut self.secrets.rng) {
            return Some(slot);
        }
        self.flush_and_adapt(class, true, call);
        let depth = self.bins.all[class.bin()].depth();
        self.renew_rng(depth.max(1));
        if depth == 0 {
            return refill::take_one(self.small, self.arena, class, call);
        }
        let bin = &mut self.bins.all[class.bin()];
        refill::refill(self.small, self.arena, class, bin, call);
        bin.take(checks, &mut self.secrets.rng)
    }

    /// Replaces the generator of slots and offsets, for a batch of so many `blocks`.
    pub fn renew_rng(&mut self, blocks: usize) {
        self.secrets.rng = self.generator.reserve(&self.small.common.secrets, blocks).for_blocks();
    }

    /// Puts a block in a slot of `class` that is clear for use.
    pub fn allocate_in_slot(&mut self, class: Class, slot: OpenSlot, request: Request) -> Option<usize> {
        self.small.allocate_in_slot(Some(self.tallies), class, slot, self.secrets.rng.next_for_offset(), request)
    }

    /// Frees a block as an attempt would, but flushes its bin if need be. Fails if that is not all that it takes.
    pub fn free(&mut self, disowned: &mut Disowned, claimed: Option<usize>, call: Call) -> Option<()> {
        let live = self.find(Baseline, disowned, claimed)?;
        let FreeRoute::Cache(class) = live.array().route() else { return None };
        // This wipes the block too.
        if let Some(slot) = self.small.retire(Some(self.tallies), live, call) {
            self.keep(class, slot, call);
        }
        Some(())
    }

    /// Takes in a retired slot of `class`, flushing its bin if need be.
    pub fn keep(&mut self, class: Class, slot: FreeSlot, call: Call) {
        // The next `free` near this slot can then find its sub-bag in an attempt.
        self.small.directory.note(slot.slot().start());
        let Err(slot) = self.bins.all[class.bin()].put(slot) else { return };
        self.flush_and_adapt(class, false, call);
        if let Err(slot) = self.bins.all[class.bin()].put(slot) {
            refill::flush(self.small, self.arena, class, &mut [Some(slot)], false, call);
        }
    }

    /// Flushes a bin, and then opens, deepens or shrinks it. Only one that `has_run_out` can get a window.
    fn flush_and_adapt(&mut self, class: Class, has_run_out: bool, call: Call) {
        let plan = self.small.common.classes.plan(class);
        if plan.batch == 0 {
            return;
        }
        self.flush_bin(class, has_run_out, call);
        let bin = &self.bins.all[class.index()];
        let wants_window = has_run_out && bin.window.width() != usize::from(plan.window);
        if self.budget.is_exceeded(self.small) {
            self.shrink_next(call);
        } else if wants_window || bin.depth() < plan.batch.into() {
            self.grow(class, wants_window, call);
        }
    }

    fn flush_bin(&mut self, class: Class, before_refill: bool, call: Call) {
        refill::flush(self.small, self.arena, class, self.bins.all[class.index()].take_freed(), before_refill, call);
    }

    /// Deepens a flushed bin by half, and opens its window if it `wants_window`, as far as the budget allows.
    #[cold]
    fn grow(&mut self, class: Class, wants_window: bool, call: Call) {
        let (small, plan, bin) = (self.small, self.small.common.classes.plan(class), &mut self.bins.all[class.index()]);
        let traffic = &mut self.traffic[class.index()];
        *traffic = traffic.saturating_add(bin.depth().max(1) as u16);
        if *traffic <= QUIET_SLOTS {
            return;
        }
        let wants_window = wants_window && *traffic / WINDOW_ROUNDS >= plan.window;
        let depth = (bin.depth() + bin.depth() / 2 + 1).min(plan.batch.into());
        let bytes = 2 * (depth - bin.depth()) * class.slot_size();
        let is_deeper = bin.allocate_buffers(plan.batch.into()).is_some() && self.budget.grow(small, bytes);
        if is_deeper {
            bin.set_depth(depth);
        }
        let bytes = usize::from(plan.window) * class.slot_size();
        if wants_window && bin.depth() != 0 && self.budget.grow(small, bytes) {
            let earlier = Some(core::mem::take(&mut self.put_away[class.index()])).filter(|window| window.width() != 0);
            match earlier.or_else(|| Window::new(plan.window)) {
                Some(window) => bin.window = window,
                None => self.budget.shrink(small, bytes),
            }
        }
        if !is_deeper {
            self.refusals += 1;
            if self.refusals.is_multiple_of(PATIENCE) {
                self.shrink_next(call);
            }
        }
    }

    /// Halves the next open bin in turn. Those that are still busy soon grow back.
    #[cold]
    fn shrink_next(&mut self, call: Call) {
        let mut in_turn = (0..BINS).map(|step| (self.next_to_shrink + step) % BINS);
        let Some(bin) = in_turn.find(|&bin| self.bins.all[bin].depth() != 0) else { return };
        (self.refusals, self.next_to_shrink) = (0, bin + 1);
        self.empty_bin(Class::new(bin), self.bins.all[bin].depth() / 2, call);
    }

    /// Gives up all of a bin's slots and its window, and makes it `depth` deep.
    fn empty_bin(&mut self, class: Class, depth: usize, call: Call) {
        self.flush_bin(class, false, call);
        let (small, bin) = (self.small, &mut self.bins.all[class.index()]);
        bin.drain_ready(|slots| refill::return_unused(small, slots, call));
        self.budget.shrink(small, (2 * (bin.depth() - depth) + bin.window.width()) * class.slot_size());
        if bin.window.width() != 0 {
            self.put_away[class.index()] = core::mem::take(&mut bin.window);
        }
        bin.set_depth(depth);
    }

    /// An empty cache, which has joined no arena.
    pub fn new(small: &'static SmallBlocks) -> Option<Self> {
        let (common, tallies) = (small.common, small.tallies.another()?);
        let bins = meta::fill(BINS, |class| Bin::new(tallies.of(Class::new(class))))?;
        Some(Self {
            secrets: ThreadSecrets { key: common.secrets.key, rng: common.secrets.random().for_blocks() },
            sub_bags: small.directory.shortcut.clone(),
            bins: Bins { all: bins.try_into().ok()?, by_size: common.classes.bins_by_size },
            small,
            tallies,
            generator: Generator::new(&common.secrets),
            arena: 0,
            put_away: meta::fill(BINS, |_| Window::default())?,
            traffic: [0; BINS],
            budget: BinBudget::default(),
            refusals: 0,
            next_to_shrink: 0,
        })
    }

    /// Flushes every bin, so that no freed slot waits where the patrol and the sweep cannot see it.
    pub fn flush(&mut self, call: Call) {
        (0..BINS).for_each(|class| self.flush_bin(Class::new(class), false, call));
    }

    /// Gives up every slot, and takes a new seed. No later block's place then follows from anything drawn so far.
    pub fn empty(&mut self, call: Call) {
        (0..BINS).for_each(|class| self.empty_bin(Class::new(class), 0, call));
        self.traffic = [0; BINS];
        self.generator = Generator::new(&self.small.common.secrets);
    }

    /// Lends `visit` every free slot that is held here.
    pub fn for_each_slot(&self, mut visit: impl FnMut(&FreeSlot)) {
        self.bins.all.iter().for_each(|bin| bin.for_each_slot(&mut visit));
    }
}
