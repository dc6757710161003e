//! Planting one mistake, and what the heap must say of it. Afterwards the program goes on correctly.

use std::vec::Vec;

use super::calls::Wish;
use super::memory::{around, flip, form_of, slot_around};
use super::script::Script;
use super::{CALL, Live, Model, take_reports};
use crate::defence::canary;
use crate::defence::free_check::Marking;
use crate::heap::large::record::Stage;
use crate::heap::request::{Claim, Resized};
use crate::report::Kind;

/// The bytes at the start of a script that say when its mistake comes, and what it is.
pub const PLAN_BYTES: usize = 16;
/// Enough blocks of one size for a thread's bin to open, or for a large size to move into slots.
const BUSY_CALLS: usize = 40;

/// The heap has just reported `kind` at `address`, about `block`, and nothing else.
#[track_caller]
fn expect(kind: Kind, address: usize, block: Option<Live>) {
    let reports = take_reports().into_iter();
    let reports: Vec<_> = reports
        .map(|fault| (fault.kind, fault.address, fault.block.map(|block| (block.address, block.size))))
        .collect();
    assert_eq!(reports, [(kind, address, block.map(|block| (block.address, block.size)))]);
}

impl Model {
    /// Allows only the report of a planted write after free, once. Answers with the number of reports.
    pub(super) fn review_reports(&mut self) -> usize {
        let reports = take_reports();
        for fault in &reports {
            let planted = self.damaged.take().is_some_and(|slot| slot.contains(&fault.address));
            assert!(planted && fault.kind == Kind::WriteAfterFree, "a false report: {fault:x?}");
        }
        reports.len()
    }

    pub(super) fn make_mistake(&mut self, plan: &mut Script) {
        let (kind, age) = (plan.below(8), plan.below(256));
        if self.live.is_empty() && self.allocate(Wish::new(age)).is_none() {
            return;
        }
        let index = self.live.len() - 1 - age % self.live.len();
        // A busy thread has slots in its bin, so that its attempts meet the mistake before the slow path does.
        let busy = if plan.flag() { BUSY_CALLS } else { 0 };
        self.churn(self.live[index].size, busy);
        let block = self.withdraw(index);
        match kind {
            0 => self.overflow(block, plan),
            1 => self.underflow(block, plan),
            2 => self.double_free(block, plan),
            3 => self.invalid_free(block, plan),
            4 => self.wrong_size(block, plan),
            5 => self.stale_pointer(block, plan),
            _ => self.write_after_free(block, plan),
        }
        self.just_freed = None;
        self.review_reports();
        self.churn(block.size, busy);
    }

    /// Frees or resizes a block, which must bring one report and then go ahead.
    fn end_with_report(&mut self, block: Live, claim: Claim, plan: &mut Script, kind: Kind, address: usize) {
        if plan.flag() {
            let size = plan.new_size(block.size);
            let resized = self.call_resize(block.address | block.tag, claim, size);
            expect(kind, address, Some(block));
            self.finish_resize(block, size, resized);
        } else {
            self.free(block, claim, None);
            expect(kind, address, Some(block));
        }
    }

    /// Frees or resizes what is no live block.
    fn bad_call(&mut self, pointer: usize, plan: &mut Script) {
        if plan.flag() {
            assert_eq!(self.call_resize(pointer, Claim::default(), plan.size()), Resized::Refused);
        } else {
            self.thread().free(pointer, Claim::default());
        }
    }

    fn overflow(&mut self, block: Live, plan: &mut Script) {
        let slack = around(self.heap, block.address, |bytes, offset| bytes.len() - offset - block.size);
        let address = block.address + block.size + plan.below(canary::LEN.min(slack));
        flip(self.heap, address, plan.byte().max(1));
        if plan.flag() {
            assert_eq!(self.thread().verify(), 1);
            expect(Kind::Overflow, address, Some(block));
        }
        self.end_with_report(block, block.claim(plan.flag()), plan, Kind::Overflow, address);
    }

    /// Before a large block this is an overflow, at `free`. In a slot's slack it is a write after free, later.
    fn underflow(&mut self, block: Live, plan: &mut Script) {
        let found = self.heap.small.find(block.address);
        let room = around(self.heap, block.address, |_, offset| offset);
        if room == 0 || found.is_some_and(|slot| !form_of(self.heap, slot).wiped) {
            return self.overflow(block, plan);
        }
        let distance = 1 + plan.below(room);
        flip(self.heap, block.address - distance, plan.byte().max(1));
        self.damaged = slot_around(self.heap, block.address);
        self.free(block, Claim::default(), None);
        if found.is_none() {
            expect(Kind::Overflow, block.address - distance, Some(block));
        }
    }

    fn double_free(&mut self, block: Live, plan: &mut Script) {
        self.free(block, Claim::default(), None);
        self.current = plan.below(self.threads.len());
        if plan.flag() {
            self.thread().trim();
        }
        self.bad_call(block.address | block.tag, plan);
        expect(Kind::DoubleFree, block.address, Some(block));
    }

    fn invalid_free(&mut self, block: Live, plan: &mut Script) {
        static FOREIGN: u128 = 0;
        let inside = (block.size != 0 && plan.flag()).then(|| block.address + 1 + plan.below(block.size));
        let pointer = inside.unwrap_or((&raw const FOREIGN).addr());
        self.bad_call(pointer, plan);
        expect(Kind::InvalidFree, pointer, inside.map(|_| block));
        self.restore(block);
    }

    fn wrong_size(&mut self, block: Live, plan: &mut Script) {
        if plan.below(4) == 0 {
            self.free(block, Claim { align: Some(2 << block.address.trailing_zeros()), ..block.claim(true) }, None);
            return expect(Kind::WrongSize, block.address, Some(block));
        }
        let claim = Claim { size: Some(block.size ^ 1 << plan.below(64)), ..block.claim(true) };
        self.end_with_report(block, claim, plan, Kind::WrongSize, block.address);
    }

    fn stale_pointer(&mut self, block: Live, plan: &mut Script) {
        let inside = block.address + plan.below(block.size + 1);
        let tagged = self.allocator.hooks.ids.tag(self.heap, inside);
        self.free(block, Claim::default(), None);
        if tagged != inside {
            assert!(!self.allocator.hooks.ids.admit(self.heap, tagged, Kind::StalePointer, || CALL));
            expect(Kind::StalePointer, inside, Some(block));
        }
    }

    /// Writes where the slot's form is sure to show it. A freed large block that is in no slot would fault instead.
    fn write_after_free(&mut self, block: Live, plan: &mut Script) {
        self.free(block, Claim::default(), None);
        let Some(slot) = self.heap.small.find(block.address) else {
            if self.heap.large.index.find(block.address).is_some_and(|large| large.is(Stage::Wiped)) {
                flip(self.heap, block.address + plan.below(block.size + 1), plan.byte().max(1));
                self.damaged = Some(block.extent());
            }
            return;
        };
        let (form, reach, bits) = (form_of(self.heap, slot), block.size.max(1), plan.byte().max(1));
        let write = |at| flip(self.heap, block.address + at, bits);
        match form.marking {
            _ if form.wiped => write(plan.below(reach)),
            Marking::Random => (0..reach).step_by(8).for_each(write),
            _ => write(plan.below(8)),
        }
        self.damaged = slot_around(self.heap, block.address);
    }
}
