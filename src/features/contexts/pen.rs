//! A pen: the slots of one class that belong to one context, and its window over them.
//!
//! Its first slots are short runs in the nursery, whose sub-bags many pens share, so a context that
//! is little used costs little. Later ones are whole sub-bags on a shelf of its own. Either way a
//! slot that leaves the window goes back to its sub-bag's bitmap, where only this pen looks for it.

use core::ops::Range;

use crate::defence::random::Random;
use crate::heap::Heap;
use crate::heap::class::Plan;
use crate::heap::sub_bag::{Candidate, Shelf, SubBag};
use crate::heap::supply::Supply;
use crate::heap::window::Window;
use crate::report::Call;
use crate::sys::meta;

/// A pen has up to this many runs, each twice as long as the last.
const RUNS: usize = 5;
const FIRST_RUN: usize = 4;
/// The widths of a pen's first windows, and the allocations that each serves. Then it gets its class's.
const STAGES: [(u16, u64); 3] = [(2, 64), (8, 1024), (32, 32768)];

/// Slots of a nursery sub-bag that belong to one pen.
struct Run {
    sub_bag: &'static SubBag,
    slots: Range<usize>,
    older: Option<&'static Run>,
}

/// Where a pen's slots come from.
pub struct Ground {
    /// Its own sub-bags. It names the pen as its owner.
    pub shelf: &'static Shelf,
    runs: Option<&'static Run>,
    stage: usize,
}

/// See the module.
pub struct Pen {
    /// Its window, once it has allocated.
    pub window: Option<Window>,
    /// The rest.
    pub ground: Ground,
}

impl Pen {
    /// A pen with no slots yet.
    pub fn new(shelf: &'static Shelf) -> Self {
        Self { window: None, ground: Ground { shelf, runs: None, stage: 0 } }
    }

    /// The window, which is first made or widened if that is due.
    pub fn ready(&mut self, heap: &Heap, random: &mut Random, call: Call) -> Option<(&mut Window, &mut Ground)> {
        let Self { window, ground } = self;
        if window.as_ref().is_none_or(|window| window.wants_seed() && ground.stage <= STAGES.len()) {
            let (class, stage) = (ground.shelf.class, STAGES.get(ground.stage));
            let full = *heap.classes.plan(class);
            let plan = stage.map_or(full, |&(width, _)| Plan {
                window: full.window.min(width),
                batch: full.batch.min(width),
                quarantine: full.quarantine.min(2 * u32::from(width)),
                ..full
            });
            // The early pick is never a block that has just been freed, so it stays.
            let first = window.as_ref().map(Window::next).or_else(|| ground.one(heap, call))?;
            let mut wider = Window::new(&plan, if stage.is_some() { 0 } else { heap.new_holder(class) }, first)?;
            wider.restart(first);
            if let Some(&(_, allocations)) = stage {
                wider.want_seed_after(allocations);
            }
            if let Some(narrower) = window {
                narrower.drain(|slots| heap.return_slots(slots, call));
            } else {
                wider.refill(|batch| ground.fill(heap, batch, call));
                wider.redraw(random);
            }
            *window = Some(wider);
            ground.stage += 1;
        }
        Some((window.as_mut()?, ground))
    }
}

impl Supply for Ground {
    fn take(&mut self, heap: &Heap, wanted: usize, call: Call, mut take: impl FnMut(Candidate)) {
        let runs = core::iter::successors(self.runs, |run| run.older);
        let mut count = runs.clone().count();
        let mut left = runs
            .fold(wanted, |left, run| left - heap.take_among(run.sub_bag, run.slots.clone(), left, call, &mut take));
        while left != 0 && count < RUNS {
            let Some((sub_bag, slots)) = heap.cut_run(self.shelf, FIRST_RUN << count) else { return };
            let Some(owners) = sub_bag.owners.make(sub_bag.capacity()) else { return };
            let Some(run) = meta::place(Run { sub_bag, slots: slots.clone(), older: self.runs }) else { return };
            owners[slots.clone()].iter().for_each(|owner| owner.set(Some(self.shelf)));
            (self.runs, count) = (Some(&*run), count + 1);
            left -= heap.take_among(sub_bag, slots, left, call, &mut take);
        }
        heap.take_each(self.shelf, left, true, call, take);
    }
}

impl Heap {
    /// Up to `count` slots that have never been used, from the nursery of `like`'s arena and class.
    pub(super) fn cut_run(&self, like: &Shelf, count: usize) -> Option<(&'static SubBag, Range<usize>)> {
        let nursery = self.nursery(like.arena, like.class)?;
        let _held = self.arenas[like.arena].holdings.lock();
        let open = nursery.newest.get().filter(|sub_bag| sub_bag.cut.get() < sub_bag.count());
        let sub_bag = open.or_else(|| self.stock(nursery))?;
        nursery.newest.set(Some(sub_bag));
        let slots = sub_bag.cut.get()..sub_bag.count().min(sub_bag.cut.get() + count);
        sub_bag.cut.set(slots.end);
        Some((sub_bag, slots))
    }
}
