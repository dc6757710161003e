//! Giving pages back. An address keeps its class; only the memory behind it goes.
//!
//! Slots that return to an arena are idle. Past a cap, and before fresh pages are touched, the
//! sub-bags that have been left alone longest give up their wholly free pages. Each slot is checked
//! first, since releasing it would destroy the evidence of a write after free.

use core::ops::Range;

use super::Heap;
use super::arena::{Arena, Holdings};
use super::list::List;
use super::record::{Record, State};
use super::sub_bag::{SubBag, assign, ones, runs};
use crate::defence::free_check::Form;
use crate::report::Call;
use crate::sys::atomic::Relaxed;
use crate::sys::{Baseline, Pages};

/// An arena keeps its share of this many idle bytes, plus an eighth of those in use, plus its
/// allowance, which counts as full while it is no more than twice those in use.
const CAP: usize = 4 << 20;
/// While the heap grows it keeps only this many, plus a 32nd of those in use, plus as much of its
/// allowance as `CAP` and a quarter of those in use. With none at all, classes whose use merely wavers
/// would keep taking each other's pages.
const CAP_WHILE_GROWING: usize = 256 << 10;
/// The most that the allowances grow to. They spare a heap that breathes, as a collector's does, its
/// page faults at each breath.
const ALLOWANCE: usize = 32 << 20;
/// Slots that wait for a sweep will be wanted again soon after it, so a share of this many more bytes
/// stays, plus a third of those in use.
const SWEEP_ROOM: usize = 20 << 20;
/// Pages go at least this many bytes at a time, so that neighbours can share a system call.
const STEP: usize = 128 << 10;

impl Arena {
    /// Notes that pages are wanted: `again` bytes that had been released, which argues for keeping
    /// more, and `anew` bytes that had never been used, which means that the work has changed.
    pub(super) fn adapt(&self, again: usize, anew: usize) {
        self.allowance.store((self.allowance.load(Relaxed) + again).saturating_sub(anew).min(ALLOWANCE), Relaxed);
    }
}

/// Pages to release, gathered while they touch.
#[derive(Default)]
struct Pending(Option<Pages<'static>>);

impl Pending {
    fn add(&mut self, pages: Pages<'static>) {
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

impl Heap {
    /// The idle bytes that `arena` may keep, when the heap is not growing and when it is.
    fn idle_caps(&self, arena: &Arena) -> (usize, usize) {
        let (out, sharers) = (arena.out.load(Relaxed), self.arenas_used.load(Relaxed).max(1));
        let allowance = arena.allowance.load(Relaxed).min(ALLOWANCE / sharers);
        let for_sweep = if self.has_sweep { SWEEP_ROOM / sharers + out / 3 } else { 0 };
        let base = (CAP / sharers).max(8 * STEP);
        (
            base + out / 8 + allowance.max((2 * out).min(ALLOWANCE / sharers)) + for_sweep,
            CAP_WHILE_GROWING + out / 32 + allowance.min(base + out / 4) + for_sweep,
        )
    }

    /// Releases pages if `arena` has too many idle bytes.
    #[inline]
    pub(super) fn keep_to_cap(&self, arena: &Arena, holdings: &mut Holdings, call: Call) {
        let idle = arena.idle.load(Relaxed);
        if idle > 8 * STEP
            && let (cap, _) = self.idle_caps(arena)
            && idle > cap
        {
            self.release(arena, holdings, cap - 4 * STEP, call);
        }
    }

    /// Releases idle memory in exchange for `bytes` of fresh pages. No arena may be locked.
    pub(super) fn make_room(&self, bytes: usize, call: Call) {
        if bytes == 0 {
            return;
        }
        let mut owed = bytes.saturating_sub(self.large.make_room(self, bytes));
        for arena in self.arenas.iter().take(self.arenas_used.load(Relaxed).max(1)) {
            let (idle, (_, cap)) = (arena.idle.load(Relaxed), self.idle_caps(arena));
            if owed != 0
                && idle > cap
                && let Some(mut holdings) = arena.holdings.try_lock()
            {
                let target = idle.saturating_sub((2 * owed).max(STEP)).max(cap - STEP);
                owed = owed.saturating_sub(self.release(arena, &mut holdings, target, call));
            }
        }
    }

    /// Releases every wholly free page that an arena holds, and answers with the bytes.
    pub(super) fn release_all(&self, call: Call) -> usize {
        let release = |arena: &Arena| {
            let mut holdings = arena.holdings.lock();
            arena.allowance.store(0, Relaxed);
            self.release(arena, &mut holdings, 0, call)
        };
        self.arenas.iter().map(release).sum()
    }

    /// Brings the idle bytes down to `target`, and answers with the bytes released. With none as the
    /// target, pages that were faulted in ahead of need go too.
    #[cold]
    fn release(&self, arena: &Arena, holdings: &mut Holdings, target: usize, call: Call) -> usize {
        let (mut pending, mut released) = (Pending::default(), 0);
        let emptied = List::<0>::default();
        while (target == 0 || arena.idle.load(Relaxed) > target)
            && let Some(sub_bag) = holdings.pop_idle()
        {
            arena.set_idle(holdings, sub_bag, 0);
            let vacant = ones(sub_bag.resident.load(Relaxed))
                .filter(|&page| sub_bag.is_vacant(sub_bag.slots_on(page..page + 1)))
                .fold(0, |pages, page| pages | 1 << page);
            for run in runs(vacant) {
                if let Some(pages) = sub_bag.run(run.clone()) {
                    self.prepare(sub_bag, sub_bag.slots_on(run), pages, call);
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
                if sub_bag.is_empty() && shelf.is_open() { &emptied } else { &shelf.sub_bags }.push_back(sub_bag);
            }
        }
        pending.flush();
        // Another arena may have these, but only now that their pages have gone.
        while let Some(sub_bag) = emptied.pop_front() {
            let mut pool = self.pool.lock();
            sub_bag.shelf.set(None);
            pool.keep(sub_bag);
        }
        released
    }

    /// Checks the `slots` that overlap `pages`, and readies them to be all zero once those are released.
    fn prepare(&self, sub_bag: &'static SubBag, slots: Range<usize>, pages: Pages, call: Call) {
        let form = self.classes.plan(sub_bag.class()).checks.form;
        if form == Form::ZERO && pages.span().is_zero(Baseline) {
            return;
        }
        for slot in slots.filter_map(|index| sub_bag.cell(index)).filter(|slot| slot.record() != Record::UNUSED) {
            self.check_free_slot(slot, call);
            let (record, span) = (slot.record(), slot.span());
            if record.state() == State::Freed && form != Form::ZERO {
                span.clear(0..pages.start().saturating_sub(span.start()));
                span.clear(pages.start() + pages.len() - span.start()..span.len());
                record.zeroed().store(slot.word());
            }
        }
    }
}
