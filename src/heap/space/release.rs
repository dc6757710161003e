//! Giving pages back. Their addresses keep their class until `reclaim.rs` unmaps them.
//!
//! The sub-bags that have been left alone longest give up their wholly free pages. Each slot is checked
//! first, since releasing it would destroy the evidence of a write after free.

use core::iter::successors;
use core::ops::Range;

use super::policy::Pressure;
use super::pool::{Directory, Pool};
use super::reclaim::unmap_spares;
use crate::defence::free_check::{Form, wipe_range};
use crate::heap::common::Common;
use crate::heap::small::arena::Arena;
use crate::heap::small::patrol::Patrol;
use crate::heap::small::refill::with_best_isa;
use crate::heap::small::sub_bag::{FreeSlot, SubBag};
use crate::report::Call;
use crate::sys::atomic::Relaxed;
use crate::sys::bits::{mask, ones, runs};
use crate::sys::{ArenaToken, Baseline, Lock, Pages, Readable, SlotState, page_size};

/// Empty sub-bags that touch share a system call, up to this many on each side of the one whose turn it is.
const MOST_NEIGHBOURS: usize = 64;

/// What it takes to release the pages of one arena, whose lock is held.
pub struct Release<'a> {
    /// What the heap's parts share.
    pub common: &'a Common,
    /// Finds a sub-bag's neighbours.
    pub directory: &'a Directory,
    /// Where empty sub-bags go.
    pub pool: &'a Lock<Pool>,
    /// The arena.
    pub arena: &'a Arena,
    /// The call that damage is reported in.
    pub call: Call,
}

impl Release<'_> {
    /// Brings the arena's idle bytes down to `target`, and answers with the bytes released. With none as the
    /// target, pages that were faulted in ahead of need go too.
    #[cold]
    pub fn down_to(&self, token: &mut ArenaToken, target: usize) -> usize {
        let before = self.arena.resident.load(Relaxed);
        while (target == 0 || self.arena.idle.load(Relaxed) > target)
            && let Some(sub_bag) = self.arena.pop_idle()
        {
            if may_leave(sub_bag, token) {
                self.give_up_with_neighbours(token, sub_bag);
            } else {
                self.release_vacant_pages(token, sub_bag);
            }
        }
        before - self.arena.resident.load(Relaxed)
    }

    /// Releases those pages of a sub-bag that have no slot away from home.
    fn release_vacant_pages(&self, token: &ArenaToken, sub_bag: &'static SubBag) {
        let is_vacant = |&page: &usize| sub_bag.are_home(sub_bag.slots_on(page..page + 1));
        let vacant = ones(sub_bag.resident.load(Relaxed)).filter(is_vacant).fold(0, |pages, page| pages | 1 << page);
        self.check(token, sub_bag, vacant);
        discard(token, sub_bag, vacant);
        self.arena.note_released(sub_bag, vacant);
        // Sub-bags whose free slots are still in memory go first.
        if let Some(shelf) = sub_bag.shelf.get().filter(|_| vacant != 0 && sub_bag.is_ready.load(Relaxed)) {
            shelf.use_last(sub_bag);
        }
    }

    /// Releases an empty sub-bag and the empty ones around it, and returns them to the pool.
    fn give_up_with_neighbours(&self, token: &mut ArenaToken, sub_bag: &'static SubBag) {
        // The one that its shelf will lend from next stays.
        let is_idle = |it: &&SubBag| may_leave(it, token) && it.is_queued.load(Relaxed) && !it.is_first_ready();
        let below = |it: &&SubBag| self.directory.at(it.range().start - 1).filter(is_idle);
        let above = |it: &&SubBag| self.directory.at(it.range().end).filter(is_idle);
        let lowest = successors(Some(sub_bag), below).take(MOST_NEIGHBOURS).last().unwrap_or(sub_bag);
        let end = successors(Some(sub_bag), above).take(MOST_NEIGHBOURS).last().unwrap_or(sub_bag).range().end;
        let all = || {
            successors(Some(lowest), |it| {
                Some(it.range().end).filter(|&next| next < end).and_then(|next| self.directory.at(next))
            })
        };

        all().for_each(|it| self.check(token, it, it.resident.load(Relaxed)));
        // Pages that went earlier are left out: a write since then is found only when their slots are reused.
        let kept = |it: &SubBag| mask(0..it.range().len() / page_size()) & !it.released.load(Relaxed);
        let shared: &ArenaToken = token;
        let pieces = all().flat_map(|it| runs(kept(it)).map(move |run| it.vacant_pages(shared, run)));
        if discard_together(pieces).is_none() {
            all().for_each(|it| discard(token, it, it.resident.load(Relaxed)));
        }
        // Another arena may have these, but only now that their pages have gone.
        let mut pool = self.pool.lock();
        for it in all() {
            self.arena.note_released(it, it.resident.load(Relaxed));
            self.arena.set_idle(it, 0);
            self.arena.give_up(it);
            pool.take_back(it, token);
        }
        unmap_spares(&mut pool, Pressure::Routine);
    }

    /// Checks the slots on a set of vacant pages.
    fn check(&self, token: &ArenaToken, sub_bag: &'static SubBag, pages: u64) {
        for run in runs(pages) {
            if let Some(pages) = sub_bag.vacant_pages(token, run.clone()) {
                prepare(self.common, token, sub_bag, sub_bag.slots_on(run), pages, self.call);
            }
        }
    }
}

/// Whether the arena that has `token` may return `sub_bag` to the pool.
fn may_leave(sub_bag: &SubBag, token: &ArenaToken) -> bool {
    // Only the holder of a sub-bag's token may read its counts, so that is tested first.
    sub_bag.belongs_to(token) && sub_bag.is_empty() && sub_bag.shelf.get().is_some_and(|shelf| !shelf.is_private)
}

/// Releases `pieces` with one system call for each stretch of them. Fails at one that is missing or is refused.
fn discard_together<'a>(mut pieces: impl Iterator<Item = Option<Pages<'a>>>) -> Option<()> {
    let Some(first) = pieces.next() else { return Some(()) };
    let last = pieces.try_fold(first?, |stretch, next| {
        let next = next?;
        stretch.join(next).or_else(|| stretch.discard().then_some(next))
    })?;
    last.discard().then_some(())
}

/// Makes a set of vacant pages zero. The records say that they are, so locked ones are zeroed by hand.
fn discard(token: &ArenaToken, sub_bag: &SubBag, pages: u64) {
    for pages in runs(pages).filter_map(|run| sub_bag.vacant_pages(token, run)) {
        if !pages.discard() {
            pages.span().clear(0..pages.len());
        }
    }
}

/// Checks the `slots` that overlap `pages`, and readies them to be all zero once those are released.
fn prepare(
    common: &Common,
    token: &ArenaToken,
    sub_bag: &'static SubBag,
    slots: Range<usize>,
    pages: Pages,
    call: Call,
) {
    let plan = common.classes.plan(sub_bag.class);
    let form = plan.checks.form;
    if form == Form::ZERO && pages.span().is_zero(Baseline) {
        return;
    }
    with_best_isa!(|isa| {
        let patrol = Patrol { isa, common, plan, call };
        for index in slots {
            let Some(slot) = sub_bag.slot(index) else { continue };
            slot.if_home(
                token,
                #[inline(always)]
                |slot| {
                    patrol.check_if_used(slot);
                    if slot.record().state() == SlotState::Freed && form != Form::ZERO {
                        zero_around(slot, pages);
                    }
                },
            );
        }
    });
}

/// Makes a slot all zero, given that its part of `pages` is or will be.
pub fn zero_around(slot: &FreeSlot, pages: Pages) {
    let span = slot.span();
    wipe_range(span, 0..pages.start().saturating_sub(span.start()));
    wipe_range(span, pages.start() + pages.len() - span.start()..span.len());
    slot.note_zeroed();
}
