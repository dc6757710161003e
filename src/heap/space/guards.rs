//! Guard pages, and the budget of mappings that the heap keeps to.
//!
//! A guard that `mprotect` makes costs mappings, of which a process has only so many. The budget is
//! half of them, and things of lower priority stop drawing on it sooner. A marker costs none, but lies in a
//! mapping that looks readable, at which debuggers and `mlockall` give up.

use crate::options::Options;
use crate::sys::atomic::{AtomicUsize, Relaxed};
use crate::sys::{Pages, process};

/// What mappings are wanted for. Each may draw until this many sixteenths of the budget are spent.
#[derive(Clone, Copy)]
pub enum Priority {
    /// A guard at a random place in a sub-bag, or one that a marker could stand in for.
    RandomGuard = 8,
    /// A large block that can be unmapped or moved, leaving a hole.
    MovableMapping = 10,
    /// A guard beside or over a large block.
    LargeGuard = 14,
    /// A movable mapping for a size that recurs, so that its pages are reused however many other blocks are live.
    RecurringMapping = 15,
    /// A guard that ends a stretch of the pool.
    StretchGuard = 16,
}

/// What each of those can cost: it splits one mapping in three.
pub const COST: usize = 2;

/// How some pages are kept inaccessible.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum GuardKind {
    /// They are not.
    #[default]
    None,
    /// By a marker.
    Marker,
    /// By `mprotect`.
    Protection,
}

/// The budget, and counts of guards.
#[derive(Default)]
pub struct Guards {
    /// Once so many guards stand, markers come first.
    preferred: usize,
    spent: AtomicUsize,
    /// The guards in place.
    pub standing: AtomicUsize,
    /// Those that the budget or the system has denied.
    pub denied: AtomicUsize,
}

impl Guards {
    /// Nothing is spent yet.
    pub fn new(options: &Options) -> Self {
        Self { preferred: options.guards_before_markers(), ..Self::default() }
    }

    /// Draws [`COST`] from the budget, if `priority` still may.
    pub fn spend(&self, priority: Priority) -> bool {
        let most = process::facts().max_mappings / 2 * priority as usize / 16;
        self.spent.fetch_update(Relaxed, Relaxed, |spent| Some(spent + COST).filter(|&spent| spent <= most)).is_ok()
    }

    /// Returns mappings to the budget.
    pub fn refund(&self, mappings: usize) {
        self.spent.fetch_sub(mappings, Relaxed);
    }

    /// Makes `pages` inaccessible, if that can be had.
    pub fn install(&self, pages: Option<Pages>, priority: Priority) -> GuardKind {
        let markers_first = self.standing.load(Relaxed) >= self.preferred;
        let guard = match pages {
            Some(pages) if !markers_first && self.protect(pages, Priority::RandomGuard) => GuardKind::Protection,
            Some(pages) if pages.mark_guard() => GuardKind::Marker,
            Some(pages) if self.protect(pages, priority) => GuardKind::Protection,
            _ => GuardKind::None,
        };
        if guard == GuardKind::None { &self.denied } else { &self.standing }.fetch_add(1, Relaxed);
        guard
    }

    /// [`Self::install`] for so many pages that markers would cost more in page tables than mappings do.
    pub fn install_wide(&self, pages: Option<Pages>, priority: Priority) -> GuardKind {
        if !pages.is_some_and(|pages| self.protect(pages, priority)) {
            return self.install(pages, priority);
        }
        self.standing.fetch_add(1, Relaxed);
        GuardKind::Protection
    }

    /// Makes `pages` inaccessible at the cost of mappings, if the budget and the system allow.
    fn protect(&self, pages: Pages, priority: Priority) -> bool {
        if !self.spend(priority) {
            return false;
        }
        let forbidden = pages.forbid();
        if !forbidden {
            self.refund(COST);
        }
        forbidden
    }

    /// Makes guarded `pages` accessible again.
    #[must_use]
    pub fn remove(&self, pages: Option<Pages>, guard: &mut GuardKind) -> bool {
        let removed = match (*guard, pages) {
            (GuardKind::Marker, Some(pages)) => pages.unmark_guard(),
            (GuardKind::Protection, Some(pages)) => pages.allow(),
            _ => true,
        };
        if removed {
            self.forget(core::mem::take(guard));
        }
        removed
    }

    /// Accounts for a guard that is gone.
    pub fn forget(&self, guard: GuardKind) {
        self.forget_many(usize::from(guard != GuardKind::None), guard.mappings());
    }

    /// Accounts for guards that are gone, and the mappings that they cost.
    pub fn forget_many(&self, count: usize, mappings: usize) {
        self.standing.fetch_sub(count, Relaxed);
        self.refund(mappings);
    }
}

impl GuardKind {
    /// The mappings that it costs.
    pub fn mappings(self) -> usize {
        if self == Self::Protection { COST } else { 0 }
    }
}
