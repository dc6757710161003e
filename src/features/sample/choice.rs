//! Which allocations are guarded.

use crate::defence::random::below;
use crate::defence::secrets::Secrets;
use crate::report::StackId;
use crate::sys::atomic::{AtomicU32, AtomicUsize, Relaxed};
use crate::sys::meta;

/// Stacks whose numbers differ by a multiple of this share a count.
const STACKS: usize = 1 << 18;
/// A stack is favoured for its first so many blocks, and then at each power of two.
const FIRST: u32 = 4;

/// The two ways of choosing.
pub enum Choice {
    /// One in about `every`. Threads that have no countdown of their own share one.
    AtIntervals { every: usize, shared: AtomicUsize },
    /// As many as the budget allows.
    BySite(BySite),
}

/// Guarding takes time as well as pages, so there is an allowance of it too: a multiple of the budget to start with, and
/// then a share of all allocations. A favoured stack gets more of both.
pub struct BySite {
    by_stack: &'static [AtomicU32],
    calls: AtomicUsize,
    guarded: AtomicUsize,
}

impl BySite {
    pub fn new() -> Option<Self> {
        let (calls, guarded) = Default::default();
        Some(Self { by_stack: meta::zeroed_slice(STACKS)?, calls, guarded })
    }

    fn is_due(&self, stack: StackId, live: usize, budget: usize) -> bool {
        let count = self.by_stack[stack.0 as usize % STACKS].fetch_add(1, Relaxed).wrapping_add(1);
        let is_favoured = count <= FIRST || count.is_power_of_two();
        let (pages, times, share) = if is_favoured { (budget, 4, 128) } else { (budget - budget / 4, 2, 512) };
        let allowance = budget.saturating_mul(times).saturating_add(self.calls.fetch_add(1, Relaxed) / share);
        let is_due = live < pages && self.guarded.load(Relaxed) < allowance;
        self.guarded.fetch_add(is_due.into(), Relaxed);
        is_due
    }
}

/// The allocations that pass before the next sample. With half of `every` at least, a short program is left alone.
fn interval(every: usize, secrets: &Secrets) -> usize {
    every / 2 + below(secrets.draw(), every.div_ceil(2) * 2 - 1)
}

impl Choice {
    pub fn at_intervals(every: usize, secrets: &Secrets) -> Self {
        Self::AtIntervals { every, shared: AtomicUsize::new(interval(every, secrets)) }
    }

    pub fn countdown(&self, secrets: &Secrets) -> usize {
        if let Self::AtIntervals { every, .. } = self { interval(*every, secrets) } else { usize::MAX }
    }

    /// Counts an allocation, and answers whether it is chosen while so many `pages` are live of the budget's.
    pub fn is_due(&self, secrets: &Secrets, own: Option<&mut usize>, stack: StackId, pages: (usize, usize)) -> bool {
        let next = |left: usize| left.checked_sub(1).unwrap_or_else(|| self.countdown(secrets));
        match (self, own) {
            (Self::BySite(by_site), _) => by_site.is_due(stack, pages.0, pages.1),
            (_, Some(left)) => core::mem::replace(left, next(*left)) == 0,
            (Self::AtIntervals { shared, .. }, None) => {
                shared.fetch_update(Relaxed, Relaxed, |left| Some(next(left))) == Ok(0)
            }
        }
    }
}
