//! What the heap gives up on request, and when the system refuses it address space.

use super::Heap;
use super::cache::Cache;
use super::list::List;
use super::pool::Pool;
use super::sub_bag::SubBag;
use crate::report::Call;
use crate::sys::{Mapping, Pages};

/// Each run that is unmapped leaves a hole, which costs a mapping. Runs too short to be among this
/// many stay.
const HOLES: usize = 8192;

impl Heap {
    /// Gives back all free memory that `cache` and no other running thread holds. Answers whether there was any.
    pub fn trim(&self, cache: Option<&mut Cache>, call: Call) -> bool {
        self.each_cache_at_hand(cache, |cache| cache.flush(call));
        self.release_all(call) + self.large.empty_stash(self) != 0
    }

    /// Whether the system would refuse `wanted` bytes even if the heap gave up all that it has.
    pub(super) fn is_hopeless(&self, wanted: usize) -> bool {
        let held = self.pool.lock().frontier.mapped + self.large.mapped();
        wanted > held && Mapping::new(wanted - held).is_none()
    }

    /// Unmaps what is free, so that its addresses can serve another size. Answers whether a request
    /// for `wanted` bytes is worth making again.
    #[cold]
    pub(super) fn reclaim(&self, cache: Option<&mut Cache>, wanted: usize, call: Call) -> bool {
        // A hopeless request must not cost the quarantine, or let addresses change their class.
        if self.is_hopeless(wanted) {
            return false;
        }
        self.trim(cache, call);
        self.large.give_up_addresses(self);

        let _alone = self.survey.lock();
        let mut pool = self.pool.lock();
        if let Some(unused) = pool.frontier.take_unused() {
            self.reclaim.unmap(unused);
        }
        let doomed = List::<0>::default();
        for sub_bag in self.every_sub_bag().filter(|sub_bag| sub_bag.shelf.get().is_none()) {
            pool.withdraw(sub_bag);
            sub_bag.doomed.set(1);
            doomed.push_back(sub_bag);
        }
        let shortest = pool.frontier.mapped / HOLES;
        while let Some(sub_bag) = doomed.first() {
            self.unmap_run(&mut pool, &doomed, sub_bag, shortest);
        }
        true
    }

    /// Unmaps the run of doomed sub-bags around `member`, or spares it if it is too short.
    fn unmap_run(&self, pool: &mut Pool, doomed: &List, member: &'static SubBag, shortest: usize) {
        let doomed_at = |address| self.sub_bags.get(address).filter(|sub_bag| sub_bag.doomed.get() != 0);
        let below = |sub_bag: &&'static SubBag| doomed_at(sub_bag.pages()?.start() - 1);
        let above =
            |sub_bag: &&'static SubBag| sub_bag.pages().and_then(|pages| doomed_at(pages.start() + pages.len()));
        let mut next = core::iter::successors(Some(member), below).last();
        let len: usize =
            core::iter::successors(next, above).filter_map(|sub_bag| sub_bag.pages()).map(Pages::len).sum();
        let mut run: Option<Pages> = None;
        while let Some(sub_bag) = next {
            next = above(&sub_bag);
            doomed.remove(sub_bag);
            sub_bag.doomed.set(0);
            if len < shortest {
                pool.keep(sub_bag);
            } else if let Some(pages) = pool.unseat(self, sub_bag) {
                run = run.and_then(|run| run.join(pages)).or(Some(pages));
            }
        }
        if let Some(run) = run {
            self.reclaim.unmap(run);
        }
    }
}
