//! The free slots of one context in one class: a bin and a reserve, as in the core, but both the thread's own.

use super::source::{Land, Source};
use crate::heap::cache::bin::Bin;
use crate::heap::cache::thread::Cache;
use crate::heap::small::blocks::SmallBlocks;
use crate::heap::small::class::Plan;
use crate::heap::small::reserve::Reserve;
use crate::heap::small::sub_bag::{Batch, Free};
use crate::report::Call;
use crate::sys::{Baseline, meta};

/// The widths of a context's first windows, and the picks that each serves. Then it gets its class's.
const STAGES: [(u16, usize); 3] = [(2, 64), (8, 1024), (32, 32768)];

/// What a context has once it has allocated a small block.
pub struct ContextSlots {
    /// The hot path's trays. It has none in the first stage.
    pub bin: Bin,
    reserve: Reserve,
    stage: usize,
    /// The picks until the next stage.
    left: usize,
}

impl ContextSlots {
    /// Those of `source` at `stage`, with no slots yet.
    fn at_stage(cache: &Cache, source: &Source, stage: usize) -> Option<Self> {
        let full = *cache.common.classes.plan(source.class);
        let (plan, left) = STAGES.get(stage).map_or((full, usize::MAX), |&(width, picks)| {
            let (window, batch) = (full.window.min(width), if stage == 0 { 0 } else { full.batch.min(width) });
            (
                Plan { window, batch, quarantine: full.quarantine.min(width.into()), neighbours: 0, pace: 1, ..full },
                picks,
            )
        });
        let mut bin = Bin::new(cache.tallies.of(source.class));
        if plan.batch != 0 {
            bin.furnish(plan.batch.into()).then_some(())?;
            bin.exchange(plan.batch.into(), false, |_, _| ());
        }
        Some(Self { bin, reserve: Reserve::new(plan)?, stage, left })
    }

    /// Those of `source`, with no slots yet.
    pub fn new(cache: &Cache, source: &Source) -> Option<&'static mut Self> {
        meta::place(Self::at_stage(cache, source, 0)?)
    }

    /// The next slot, unchecked.
    pub fn next(
        &mut self,
        cache: &mut Cache,
        (small, land): (&SmallBlocks, &Land),
        source: &mut Source,
        call: Call,
    ) -> Option<Free> {
        if let Some(slot) = self.bin.take() {
            return Some(slot);
        }
        if self.left == 0 {
            self.widen(cache, small, source, call);
        }
        let (Self { bin, reserve, left, .. }, mut single) = (self, [None]);
        bin.exchange(bin.depth(), true, |freed, ready| {
            hand_in(small, reserve, freed, call);
            let ready = if ready.is_empty() { &mut single } else { ready };
            let random = cache.generator.reserve(&small.common.secrets, ready.len());
            cache.dice = random.dice();
            let count = reserve
                .draw(Baseline, small.common, random, (ready, true), call, |batch| source.fill(small, land, batch));
            *left = left.saturating_sub(count);
        });
        single[0].take().or_else(|| bin.take())
    }

    /// Goes on to the next stage. The slots pass through its quarantine, those that were freed last coming last.
    #[cold]
    fn widen(&mut self, cache: &Cache, small: &SmallBlocks, source: &Source, call: Call) {
        let Some(mut wider) = Self::at_stage(cache, source, self.stage + 1) else { return };
        self.hand_in_freed(small, call);
        let mut one = [None];
        while self.reserve.drain(&mut one) != 0 {
            small.return_spare(wider.reserve.admit(&mut one), call);
        }
        *self = wider;
    }

    /// Takes in one of its slots that has been retired.
    pub fn keep(&mut self, small: &SmallBlocks, slot: Free, call: Call) {
        if let Err(slot) = self.bin.put(slot) {
            self.hand_in_freed(small, call);
            hand_in(small, &mut self.reserve, &mut [Some(slot)], call);
        }
    }

    /// Empties the tray of freed slots.
    pub fn hand_in_freed(&mut self, small: &SmallBlocks, call: Call) {
        self.bin.exchange(self.bin.depth(), false, |freed, _| hand_in(small, &mut self.reserve, freed, call));
    }

    /// Sends every slot home.
    pub fn flush(&mut self, small: &SmallBlocks, call: Call) {
        self.hand_in_freed(small, call);
        small.return_spare(self.bin.ready(), call);
        let mut batch = [const { None }; 16];
        while self.reserve.drain(&mut batch) != 0 {
            small.return_spare(&mut batch, call);
        }
    }

    /// Every slot that is held here.
    pub fn slots(&self) -> impl Iterator<Item = &Free> {
        self.bin.slots().chain(self.reserve.slots())
    }
}

/// Puts a full batch of freed slots in quarantine, or parks them if the heap parks.
fn hand_in(small: &SmallBlocks, reserve: &mut Reserve, freed: &mut Batch, call: Call) {
    small.return_freed(if small.common.parked.is_some() { freed } else { reserve.admit(freed) }, call);
}
