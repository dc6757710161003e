//! Small blocks, the slow way: finding out what is wrong, reporting it, and repairing it so that
//! the heap is sound whether or not the program goes on.

use super::cache::Cache;
use super::class::Class;
use super::hot::{self, Found};
use super::record::{Record, State};
use super::sub_bag::Slot;
use super::{Claim, Context, Heap, Request, Resized};
use crate::defence::Place;
use crate::defence::canary::Canary;
use crate::report::{Call, Detail, Fault, Kind, StackId};
use crate::sys::Baseline;
use crate::sys::atomic::Acquire;

impl Heap {
    pub(super) fn allocate_small(
        &'static self,
        own: Option<&mut Cache>,
        context: Option<Context>,
        class: Class,
        request: Request,
        call: Call,
    ) -> Option<usize> {
        let address = match context {
            Some(context) => self.with_pens(own, |cache| cache.allocate_in(context, class, request, call))?,
            None => self.with_cache(own, class, |cache, is_own| cache.allocate(class, request, !is_own, call))??,
        };
        self.trace(address, false, call);
        Some(address)
    }

    /// Notes the call's stack, if it has one, as that which allocated or freed the small block at `address`.
    #[inline]
    pub fn trace(&self, address: usize, freed: bool, call: Call) {
        if call.stack != StackId::default()
            && let Some(found) = self.find(address)
        {
            found.slot.trace(freed, call.stack);
        }
    }

    /// Checks the block at `address` before it is freed or resized. Fails if there is no such block.
    fn examine(&self, found: Found, address: usize, claim: Claim, call: Call) -> Option<(Place, Canary<'static>)> {
        let (place, block) = (found.record.place(), || found.slot.block(found.record));
        let at_start = found.span.start() + place.offset == address;
        if !(found.record.is_live() && at_start) {
            let freed = found.record != Record::UNUSED && at_start;
            self.report(Fault::new(if freed { Kind::DoubleFree } else { Kind::InvalidFree }, address, block()), call);
            return None;
        }
        let canary = Canary::of(Baseline, self.key, found.span, place);
        if !canary.is_intact() {
            let damage = self.overflow(found.slot, found.record);
            // A racing free wipes the canary, but only after it has changed the record.
            core::sync::atomic::fence(Acquire);
            if found.slot.record() != found.record {
                self.freed_twice(found.slot, call);
                return None;
            }
            damage.into_iter().for_each(|fault| self.report(fault, call));
            canary.repair();
        }
        if let Some(detail) = claim.mismatch(address, place.size) {
            self.report(Fault::new(Kind::WrongSize, address, block()).with(detail), call);
        }
        Some((place, canary))
    }

    /// The overflow that a live block has had, if any.
    pub(super) fn overflow(&self, slot: Slot, record: Record) -> Option<Fault> {
        let canary = Canary::of(Baseline, self.key, slot.span(), record.place());
        let wiped = self.checks(None, slot.grid().class()).form.wiped;
        let (at, change) = (!canary.is_intact()).then(|| canary.damage(wiped))??;
        Some(Fault::new(Kind::Overflow, slot.span().start() + at, slot.block(record)).with(Detail::Changed(change)))
    }

    pub(super) fn free_small(
        &'static self,
        own: Option<&mut Cache>,
        found: Found,
        address: usize,
        claim: Claim,
        call: Call,
    ) {
        let Some((place, _)) = self.examine(found, address, claim, call) else { return };
        let (slot, checks) = (found.slot, self.checks(None, found.slot.grid().class()));
        if !found.retire(Baseline, self.key, checks, place) {
            return self.freed_twice(slot, call);
        }
        if found.record.state() == State::Tagged {
            slot.clear_id();
        }
        slot.trace(true, call.stack);
        self.limit.refund(found.span.len());
        if found.class != Class::NONE {
            if self.with_cache(own, found.class, |cache, is_own| cache.keep(slot, !is_own, call)).is_none() {
                self.send(&[found.candidate], call);
            }
        } else if let Some(own) = own {
            match own.window_for(slot) {
                Some(window) => self.keep_in(window, slot, call),
                None => own.empty_outbox(Some(slot), call),
            }
        } else {
            self.send(&[found.candidate], call);
        }
    }

    pub(super) fn resize_small(&self, found: Found, address: usize, claim: Claim, size: usize, call: Call) -> Resized {
        let Some((place, canary)) = self.examine(found, address, claim, call) else { return Resized::Refused };
        if !found.can_hold(place, size) {
            return Resized::MustMove(place.size);
        }
        if !found.resize(Baseline, self.key, self.checks(None, found.class).atomic, (place, canary), size) {
            self.freed_twice(found.slot, call);
            return Resized::Refused;
        }
        found.slot.trace(false, call.stack);
        Resized::To(address)
    }

    /// Checks a free slot that the caller holds, and zeroes it if it is damaged. Answers whether it was sound.
    pub(super) fn check_free_slot(&self, slot: Slot, call: Call) -> bool {
        let (record, span) = (slot.record(), slot.span());
        if record.is_live() {
            self.freed_twice(slot, call);
            return false;
        }
        let left = hot::contents(Baseline, self.key, self.checks(None, slot.grid().class()).form, span, record);
        if left.is_intact(Baseline) {
            return true;
        }
        if let Some((at, change)) = left.damage() {
            self.report(
                Fault::new(Kind::WriteAfterFree, span.start() + at, slot.block(record)).with(Detail::Changed(change)),
                call,
            );
        }
        span.clear(0..span.len());
        if record != Record::UNUSED {
            record.zeroed().store(slot.word());
        }
        false
    }
}
