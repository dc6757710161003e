//! The free slots of one context in one class: a bin and a quarantine, as in the core, but both the thread's own.

use super::source::{Land, Source};
use crate::heap::cache::thread::Cache;
use crate::heap::common::Common;
use crate::heap::small::bin::Bin;
use crate::heap::small::blocks::SmallBlocks;
use crate::heap::small::class::Plan;
use crate::heap::small::patrol::Patrol;
use crate::heap::small::quarantine::Quarantine;
use crate::heap::small::refill::{self, with_best_isa};
use crate::heap::small::sub_bag::{Batch, FreeSlot};
use crate::heap::small::window::Window;
use crate::heap::small::{arena::RunBuffer, damage};
use crate::heap::space::release::zero_around;
use crate::report::Call;
use crate::sys::{Pages, SlotState, meta};

/// The widths of a context's first windows, and the picks that each serves. Then it gets its class's.
const STAGES: [(u16, usize); 3] = [(2, 64), (8, 1024), (32, 32768)];

/// What a context has once it has allocated a small block.
pub struct ContextSlots {
    /// In the first stage its depth is 0, so every call takes the slow path.
    pub bin: Bin,
    quarantine: Quarantine,
    plan: Plan,
    /// The picks until the next stage.
    left: usize,
    stage: u8,
    /// Whether it has taken the slow path since the last look for idle contexts.
    pub is_active: bool,
}

impl ContextSlots {
    /// Those of `source` at `stage`, with no slots yet.
    fn at_stage(cache: &Cache, source: &Source, stage: u8) -> Option<Self> {
        let (mut plan, mut left) = (*cache.small.common.classes.plan(source.class), usize::MAX);
        if let Some(&(width, picks)) = STAGES.get(usize::from(stage)) {
            plan.window = plan.window.min(width);
            plan.batch = if stage == 0 { 0 } else { plan.batch.min(width) };
            plan.quarantine = plan.quarantine.min(width.into());
            (plan.neighbours, plan.pace, left) = (0, 1, picks);
        }
        let mut bin = Bin::new(cache.tallies.of(source.class));
        bin.allocate_buffers(plan.batch.into())?;
        bin.set_depth(plan.batch.into());
        bin.window = Window::new(plan.window)?;
        Some(Self { bin, quarantine: Quarantine::new(plan.quarantine as usize)?, plan, left, stage, is_active: true })
    }

    /// Those of `source`, with no slots yet.
    pub fn new(cache: &Cache, source: &Source) -> Option<&'static mut Self> {
        meta::place(Self::at_stage(cache, source, 0)?)
    }

    /// The next slot, unchecked.
    pub fn next(&mut self, cache: &mut Cache, land: &Land, source: &mut Source, call: Call) -> Option<FreeSlot> {
        if let Some(slot) = self.bin.take(self.plan.checks, &mut cache.secrets.rng) {
            return Some(slot);
        }
        let (small, freed) = (cache.small, self.bin.take_freed());
        with_best_isa!(
            |isa| Patrol { isa, common: small.common, plan: &self.plan, call }.freed(&mut self.quarantine, freed)
        );
        hold_back(small, &mut self.quarantine, freed, call);
        if self.left == 0 {
            self.widen(cache, source, call);
        }
        self.refill(cache, land, source, call);
        self.bin.take(self.plan.checks, &mut cache.secrets.rng)
    }

    fn refill(&mut self, cache: &mut Cache, land: &Land, source: &mut Source, call: Call) {
        let (small, wanted) = (cache.small, self.bin.depth().max(1));
        let (window, runs) = self.bin.begin_refill();
        if window.vacancies() != 0 && !refill::fill_window(window, |buffer| source.fill(small, land, buffer)) {
            return;
        }
        let mut buffer = RunBuffer::new(runs, wanted);
        source.fill(small, land, &mut buffer);
        let count = buffer.count();
        self.left = self.left.saturating_sub(count);
        cache.renew_rng(count);
        with_best_isa!(|isa| {
            let patrol = Patrol { isa, common: small.common, plan: &self.plan, call };
            if self.plan.neighbours != 0 {
                patrol.neighbours(&small.arenas[source.arena()].state.lock().token, buffer.runs());
            }
            patrol.window(window, count);
            patrol.quarantine(&mut self.quarantine, &mut cache.generator.random, count);
        });
    }

    /// Goes on to the next stage. The slots that are held back keep their order.
    #[cold]
    fn widen(&mut self, cache: &Cache, source: &Source, call: Call) {
        let Some(wider) = Self::at_stage(cache, source, self.stage + 1) else { return };
        let mut narrower = core::mem::replace(self, wider);
        narrower.bin.drain_ready(|slots| refill::return_unused(cache.small, slots, call));
        for slot in narrower.quarantine.into_oldest_first().iter_mut().filter(|slot| slot.is_some()) {
            self.quarantine.admit(core::slice::from_mut(slot));
            debug_assert!(slot.is_none(), "a quarantine never gets shorter");
        }
    }

    /// Takes in one of its slots that has been retired.
    pub fn keep(&mut self, small: &SmallBlocks, slot: FreeSlot, call: Call) {
        let Err(slot) = self.bin.put(slot) else { return };
        self.flush(small, call);
        if let Err(slot) = self.bin.put(slot) {
            hold_back(small, &mut self.quarantine, &mut [Some(slot)], call);
        }
    }

    /// Empties the bin's list of freed slots.
    pub fn flush(&mut self, small: &SmallBlocks, call: Call) {
        hold_back(small, &mut self.quarantine, self.bin.take_freed(), call);
    }

    /// Sends every slot home.
    pub fn empty(&mut self, small: &SmallBlocks, call: Call) {
        self.flush(small, call);
        self.bin.drain_ready(|slots| refill::return_unused(small, slots, call));
        let mut batch = [const { None }; 16];
        while self.quarantine.take_some(&mut batch) != 0 {
            refill::return_unused(small, &mut batch, call);
        }
    }

    /// Releases the whole pages within the freed slots, which keep their places.
    pub fn release_pages(&self, common: &Common, call: Call) {
        self.for_each_slot(|slot| {
            if slot.record().state() == SlotState::Freed
                && let Some(pages) = Pages::within(slot.span())
            {
                damage::check_free(common, slot, call);
                if pages.discard() {
                    zero_around(slot, pages);
                }
            }
        });
    }

    /// Lends `visit` every slot that is held here.
    pub fn for_each_slot(&self, mut visit: impl FnMut(&FreeSlot)) {
        self.bin.for_each_slot(&mut visit);
        self.quarantine.slots().for_each(visit);
    }
}

/// Puts a full batch of freed slots in quarantine, and sends home those that leave it; or parks them if the heap parks.
fn hold_back(small: &SmallBlocks, quarantine: &mut Quarantine, freed: &mut Batch, call: Call) {
    if !freed.is_empty() {
        quarantine.admit(freed);
        refill::return_freed(small, freed, call);
    }
}
