//! Giving pages back. Their addresses keep their class until `reclaim.rs` unmaps them.
//!
//! The sub-bags that have been left alone longest give up their wholly free pages. Each slot is checked
//! first, since releasing it would destroy the evidence of a write after free.

use core::ops::Range;

use super::policy::Pressure;
use super::pool::Pool;
use super::reclaim::unmap_spares;
use crate::defence::free_check::{Form, wipe_range};
use crate::heap::common::Common;
use crate::heap::list::List;
use crate::heap::small::arena::Arena;
use crate::heap::small::damage;
use crate::heap::small::sub_bag::{FreeSlot, SubBag, assign};
use crate::heap::small::tally::add;
use crate::report::Call;
use crate::sys::atomic::Relaxed;
use crate::sys::bits::{ones, runs};
use crate::sys::{ArenaToken, Baseline, Lock, Pages, Readable, SlotState};

/// Pages to release, gathered while they touch.
#[derive(Default)]
struct Pending<'k>(Option<Pages<'k>>);

impl<'k> Pending<'k> {
    fn add(&mut self, pages: Pages<'k>) {
        self.0 = self.0.and_then(|pending| pending.join(pages)).or_else(|| {
            self.flush();
            Some(pages)
        });
    }

    fn flush(&mut self) {
        // The records say that these pages are zero, so locked ones are zeroed by hand.
        if let Some(pages) = self.0.take().filter(|pages| !pages.discard()) {
            pages.span().clear(0..pages.len());
        }
    }
}

/// Brings an arena's idle bytes down to `target`, and answers with the bytes released. With none as the
/// target, pages that were faulted in ahead of need go too.
#[cold]
pub fn release(
    common: &Common,
    pool: &Lock<Pool>,
    arena: &Arena,
    token: &mut ArenaToken,
    target: usize,
    call: Call,
) -> usize {
    let (mut pending, mut released) = (Pending::default(), 0);
    let emptied = List::<SubBag>::default();
    while (target == 0 || arena.idle.load(Relaxed) > target)
        && let Some(sub_bag) = arena.pop_idle()
    {
        let vacant = ones(sub_bag.resident.load(Relaxed))
            .filter(|&page| sub_bag.are_home(sub_bag.slots_on(page..page + 1)))
            .fold(0, |pages, page| pages | 1 << page);
        for run in runs(vacant) {
            if let Some(pages) = sub_bag.vacant_pages(token, run.clone()) {
                prepare(common, token, sub_bag, sub_bag.slots_on(run), pages, call);
                pending.add(pages);
                released += pages.len();
            }
        }
        assign(&sub_bag.resident, vacant, false);
        assign(&sub_bag.released, vacant, true);
        let Some(shelf) = sub_bag.shelf.get() else { continue };
        if sub_bag.is_empty() && !shelf.is_private {
            shelf.remove(sub_bag);
            emptied.push_back(sub_bag);
        } else if vacant != 0 && sub_bag.is_ready.load(Relaxed) {
            // Sub-bags whose free slots are still in memory go first.
            shelf.use_last(sub_bag);
        }
    }
    pending.flush();
    add(&arena.resident, -(released as isize));
    // Another arena may have these, but only now that their pages have gone.
    while let Some(sub_bag) = emptied.pop_front() {
        add(&arena.free, -(sub_bag.free.get() as isize));
        let mut pool = pool.lock();
        pool.take_back(sub_bag, token);
        unmap_spares(&mut pool, Pressure::Routine);
    }
    released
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
    let form = common.classes.plan(sub_bag.class).checks.form;
    if form == Form::ZERO && pages.span().is_zero(Baseline) {
        return;
    }
    for slot in slots.filter_map(|index| sub_bag.slot(index)) {
        slot.if_home(token, |slot| {
            damage::check_if_used(common, slot, call);
            if slot.record().state() == SlotState::Freed && form != Form::ZERO {
                zero_around(slot, pages);
            }
        });
    }
}

/// Makes a slot all zero, given that its part of `pages` is or will be.
pub fn zero_around(slot: &FreeSlot, pages: Pages) {
    let span = slot.span();
    wipe_range(span, 0..pages.start().saturating_sub(span.start()));
    wipe_range(span, pages.start() + pages.len() - span.start()..span.len());
    slot.note_zeroed();
}
