//! Checking the whole heap while other threads run, and explaining an access that has faulted.

use super::Heap;
use super::cache::Cache;
use super::record::Record;
use super::sub_bag::{Plane, Slot};
use crate::defence::canary::Canary;
use crate::report::{Block, Call, Detail, Fault, Kind};
use crate::sys::atomic::Relaxed;
use crate::sys::{Baseline, page_size};

/// How often damage to another thread's block must be seen, with the record unchanged throughout.
/// A block's owner changes the record before its bytes, so one sighting can be false only if the
/// slot was freed and reused in the same way between two of our loads.
const SIGHTINGS: usize = 256;

impl Heap {
    /// Checks every canary, and every free slot that no other running thread holds. Answers with
    /// the number of faults. Live blocks are left as they are, since their owners may be freeing them.
    pub fn verify(&self, own: Option<&mut Cache>, call: Call) -> usize {
        let _alone = self.survey.lock();
        let is_damaged = |slot: &Slot| slot.record() != Record::UNUSED && !self.check_free_slot(*slot, call);
        let mut faults = 0;
        self.each_cache_at_hand(own, |cache| faults += cache.slots().filter(is_damaged).count());
        for sub_bag in self.every_sub_bag() {
            for fault in sub_bag.cells().filter_map(|slot| self.lasting_overflow(slot)) {
                self.report(fault, call);
                faults += 1;
            }
            let home = self.lock_home(sub_bag);
            let pool = home.is_none().then(|| self.pool.lock()).filter(|_| sub_bag.shelf.get().is_none());
            if home.is_some() || pool.is_some() {
                faults +=
                    sub_bag.slots_in(Plane::Free).chain(sub_bag.slots_in(Plane::Waiting)).filter(is_damaged).count();
            }
        }
        faults + self.verify_large(call)
    }

    fn lasting_overflow(&self, slot: Slot) -> Option<Fault> {
        let record = Some(slot.record()).filter(|record| record.is_live())?;
        let fault = self.overflow(slot, record)?;
        let seen_again = |_| slot.record() == record && !self.has_canary(slot, record) && slot.record() == record;
        (0..SIGHTINGS).all(seen_again).then_some(fault)
    }

    /// Reports an access to `address` if that lies on a guard or in a freed large block, and answers
    /// whether it does. It is for a signal handler, so it waits for no lock.
    pub fn explain(&self, address: usize, call: impl FnOnce() -> Call) -> bool {
        let Some(fault) = self.bad_access(address) else { return false };
        self.report(fault, call());
        true
    }

    fn bad_access(&self, address: usize) -> Option<Fault> {
        if let Some(large) = self.large.find(address) {
            let (fault, block) = (Fault::new(Kind::BadAccess, address, Some(large.block())), large.block());
            // A fault within a live block comes from the program's own `mprotect`.
            let own_pages =
                block.address & !(page_size() - 1)..(block.address + block.size).next_multiple_of(page_size());
            return if large.is_live() {
                (!own_pages.contains(&address)).then_some(fault)
            } else {
                Some(fault.with(Detail::Freed))
            };
        }
        let on_guard = match self
            .sub_bags
            .get(address)
            .and_then(|sub_bag| Some((sub_bag, address.checked_sub(sub_bag.pages()?.start())?)))
        {
            Some((sub_bag, offset)) => {
                sub_bag.guards.load(Relaxed).checked_shr((offset / page_size()) as u32)? & 1 != 0
            }
            None => self.pool.try_lock()?.frontier.uncut().contains(&address),
        };
        on_guard.then(|| Fault::new(Kind::BadAccess, address, self.likely_source(address)))
    }

    /// The block that a runaway to the guard at `address` most likely began in: the farthest of the
    /// unbroken row of overflowed blocks below it, or else the nearest live one.
    fn likely_source(&self, address: usize) -> Option<Block> {
        const REACH: usize = 1 << 20;
        let (mut at, mut source) = (address & !(page_size() - 1), None);
        while address - at < REACH && at != 0 {
            let found = self.find(at - 1);
            at = found.map_or(at - 16, |found| found.span.start());
            if let Some(found) = found.filter(|found| found.record.is_live()) {
                if self.has_canary(found.slot, found.record) {
                    return source.or(found.slot.block(found.record));
                }
                source = found.slot.block(found.record);
            }
        }
        source
    }

    fn has_canary(&self, slot: Slot, record: Record) -> bool {
        Canary::of(Baseline, self.key, slot.span(), record.place()).is_intact()
    }
}
