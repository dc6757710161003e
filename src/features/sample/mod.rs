//! Guarded blocks, in the manner of GWP-ASan: a small block that gets pages of its own, against a guard.
//!
//! To the core such a block is a large one, in a group of its own. Once it is freed it waits here, inaccessible, for
//! longer than the core would keep it.

mod choice;
mod watches;

use choice::{BySite, Choice};
pub use watches::Watches;

use crate::defence::canary;
use crate::defence::random::below;
use crate::heap::Heap;
use crate::heap::large::blocks::Placement;
use crate::heap::large::record::Large;
use crate::heap::request::Request;
use crate::heap::space::policy::Pressure;
use crate::options::{Key, Options};
use crate::report::{Call, StackId};
use crate::sys::atomic::{AtomicUsize, Relaxed};
use crate::sys::{Link, meta, page_size};

/// No context's group is so low, since those are addresses.
const GROUP: usize = 1;
/// With `sample=N`, the live ones have this many pages over N, within the bounds. Blocks that live long would otherwise
/// use up the budget of a frequent sample at once.
const SAMPLED_PAGES: (usize, usize, usize) = (640_000, 128, 1024);
/// Resizing a guarded block copies it, so none is larger than this, or than an eighth of the budget.
const LARGEST: usize = 1 << 20;
/// The freed ones that wait: twice the pages of the budget, but no more than this.
const MOST_WAITING: usize = 4096;

/// One heap's guarded blocks.
pub struct Guarded {
    choice: Choice,
    /// The pages that live ones may have, and those that they have.
    budget: usize,
    live: AtomicUsize,
    waiting: &'static [Link<Large>],
    freed: AtomicUsize,
}

fn pages(size: usize) -> usize {
    size.max(1).div_ceil(page_size())
}

/// Whether the record is that of a guarded block.
pub fn is_guarded(large: &Large) -> bool {
    large.group() == GROUP
}

impl Guarded {
    /// Those that the options ask for, if any.
    pub fn new(heap: &Heap) -> Option<Self> {
        let options: &Options = heap.common.options;
        let (choice, budget) = match (options.get(Key::GuardBudget), options.get(Key::Sample)) {
            (0, 0) => return None,
            (0, every) => {
                let (scale, least, most) = SAMPLED_PAGES;
                (Choice::at_intervals(every, &heap.common.secrets), (scale / every).clamp(least, most))
            }
            (budget, _) => (Choice::BySite(BySite::new()?), budget),
        };
        let waiting = meta::zeroed_slice(budget.saturating_mul(2).min(MOST_WAITING))?;
        Some(Self { choice, budget, live: AtomicUsize::new(0), waiting, freed: AtomicUsize::new(0) })
    }

    /// Whether blocks are chosen by their stacks, for which every call must be seen.
    pub fn goes_by_site(&self) -> bool {
        matches!(self.choice, Choice::BySite(_))
    }

    /// A thread's first countdown.
    pub fn countdown(&self, heap: &Heap) -> usize {
        self.choice.countdown(&heap.common.secrets)
    }

    /// Counts an allocation, against the thread's `countdown` if it has one, and answers whether to guard it.
    pub fn is_due(&self, heap: &Heap, countdown: Option<&mut usize>, request: Request, stack: StackId) -> bool {
        let live = self.live.load(Relaxed);
        // A block that keeps growing has been given room for that.
        let suits = request.align <= page_size()
            && request.room <= LARGEST
            && pages(request.size) <= self.budget.div_ceil(8).min(self.budget.saturating_sub(live));
        self.choice.is_due(&heap.common.secrets, countdown, stack, (live, self.budget)) && suits
    }

    /// Allocates a block. A sample lies at the start of its pages as often as at their end; any other, at the end.
    pub fn allocate(&self, heap: &Heap, request: Request, call: Call) -> Option<usize> {
        let at_start = !self.goes_by_site() && below(heap.common.secrets.draw(), 2) == 0;
        let at_end = (request.size.max(1).wrapping_neg() % page_size()) & !(request.align - 1);
        let (offset, tail) = if at_start { (0, canary::LEN) } else { (at_end, usize::from(request.size == 0)) };
        let placement = Placement { group: GROUP, offset, tail, may_be_slot: false };
        let address = heap.large.allocate_at(Request { room: request.size, ..request }, placement, call)?;
        self.live.fetch_add(pages(request.size), Relaxed);
        Some(address)
    }

    /// Takes in a guarded block that has been retired, and answers with the one that has waited longest, if that must go.
    pub fn hold(&self, large: &'static Large) -> Option<&'static Large> {
        self.live.fetch_sub(pages(large.block().size), Relaxed);
        let place = &self.waiting[self.freed.fetch_add(1, Relaxed) % self.waiting.len()];
        loop {
            let oldest = place.get();
            if place.replace(oldest, Some(large)) {
                return oldest;
            }
        }
    }

    /// Ends the wait of all the freed ones, and unmaps them.
    pub fn unmap_freed(&self, heap: &Heap) {
        let taken = |place: &Link<Large>| place.get().filter(|&large| place.replace(Some(large), None));
        let supply = &heap.large.supply;
        self.waiting.iter().filter_map(taken).for_each(|large| supply.hold_back(large));
        supply.unmap_spares(Pressure::Refused);
        supply.unmap_group(GROUP);
    }
}
