//! Giving pages back. An address keeps its class; only the memory behind it goes.
//!
//! The sub-bags that have been left alone longest give up their wholly free pages. Each slot is checked
//! first, since releasing it would destroy the evidence of a write after free.

use core::ops::Range;

use super::pool::Pool;
use crate::defence::free_check::Form;
use crate::heap::common::Common;
use crate::heap::small::arena::{Arena, Store};
use crate::heap::small::damage;
use crate::heap::small::list::List;
use crate::heap::small::sub_bag::{SubBag, assign};
use crate::heap::small::tally::add;
use crate::report::Call;
use crate::sys::atomic::Relaxed;
use crate::sys::bits::{ones, runs};
use crate::sys::{Baseline, Keeper, Lock, Pages, Readable, SlotState};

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
    store: &mut Store,
    target: usize,
    call: Call,
) -> usize {
    let (mut pending, mut released) = (Pending::default(), 0);
    let emptied = List::<SubBag>::default();
    while (target == 0 || arena.idle.load(Relaxed) > target)
        && let Some(sub_bag) = store.pop_idle()
    {
        arena.set_idle(store, sub_bag, 0);
        let vacant = ones(sub_bag.resident.load(Relaxed))
            .filter(|&page| sub_bag.holds_all(sub_bag.slots_on(page..page + 1)))
            .fold(0, |pages, page| pages | 1 << page);
        for run in runs(vacant) {
            if let Some(pages) = sub_bag.vacant_pages(&store.keeper, run.clone()) {
                prepare(common, &store.keeper, sub_bag, sub_bag.slots_on(run), pages, call);
                pending.add(pages);
                released += pages.len();
            }
        }
        assign(&sub_bag.resident, vacant, false);
        assign(&sub_bag.released, vacant, true);
        if let Some(shelf) =
            sub_bag.shelf.get().filter(|_| sub_bag.free.get() != 0 && (vacant != 0 || sub_bag.is_empty()))
        {
            // Sub-bags whose free slots are still in memory go first.
            shelf.sub_bags.remove(sub_bag);
            if sub_bag.is_empty() && !shelf.is_private { &emptied } else { &shelf.sub_bags }.push_back(sub_bag);
        }
    }
    pending.flush();
    add(&arena.resident, -(released as isize));
    // Another arena may have these, but only now that their pages have gone.
    while let Some(sub_bag) = emptied.pop_front() {
        add(&arena.free, -(sub_bag.free.get() as isize));
        pool.lock().take_back(sub_bag, &mut store.keeper);
    }
    released
}

/// Checks the `slots` that overlap `pages`, and readies them to be all zero once those are released.
fn prepare(common: &Common, keeper: &Keeper, sub_bag: &'static SubBag, slots: Range<usize>, pages: Pages, call: Call) {
    let form = common.classes.plan(sub_bag.class).checks.form;
    if form == Form::ZERO && pages.span().is_zero(Baseline) {
        return;
    }
    for index in slots {
        sub_bag.with_held(keeper, index, |slot| {
            damage::check_if_used(common, slot, call);
            let span = slot.span();
            if slot.record().state() == SlotState::Freed && form != Form::ZERO {
                span.clear(0..pages.start().saturating_sub(span.start()));
                span.clear(pages.start() + pages.len() - span.start()..span.len());
                slot.note_zeroed();
            }
        });
    }
}
