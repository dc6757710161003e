//! Unmapping the pool's empty sub-bags, after which their addresses may serve any size or anything else.

use core::iter::successors;

use super::pool::Pool;
use crate::heap::small::list::List;
use crate::heap::small::sub_bag::SubBag;
use crate::sys::Mapping;

/// Each run that is unmapped leaves a hole, which costs a mapping. Runs too short to be among this
/// many stay.
const HOLES: usize = 8192;

/// Unmaps all that the pool has and no arena does.
pub fn unmap_spares(pool: &mut Pool) {
    pool.frontier.unmap_unused();
    let doomed = List::<SubBag>::default();
    for sub_bag in pool.directory.every() {
        if sub_bag.is_kept_by(&pool.keeper) {
            pool.withdraw(sub_bag);
            sub_bag.doomed.set(1);
            doomed.push_back(sub_bag);
        }
    }
    let shortest = pool.mapped() / HOLES;
    while let Some(sub_bag) = doomed.first() {
        unmap_run(pool, &doomed, sub_bag, shortest);
    }
}

/// Unmaps the run of doomed sub-bags around `member`, or spares it if it is too short.
fn unmap_run(pool: &mut Pool, doomed: &List<SubBag>, member: &'static SubBag, shortest: usize) {
    let directory = pool.directory;
    let doomed_at = |address| directory.by_address.get(address).filter(|sub_bag| sub_bag.doomed.get() != 0);
    let below = |sub_bag: &&'static SubBag| doomed_at(sub_bag.range().start - 1);
    let above = |sub_bag: &&'static SubBag| doomed_at(sub_bag.range().end);
    let mut next = successors(Some(member), below).last();
    let len: usize = successors(next, above).map(|sub_bag| sub_bag.range().len()).sum();
    // It is unmapped by one call, when this is dropped.
    let mut run: Option<Mapping> = None;
    while let Some(sub_bag) = next {
        next = above(&sub_bag);
        doomed.remove(sub_bag);
        sub_bag.doomed.set(0);
        if len < shortest {
            pool.keep(sub_bag);
        } else if let Some(mapping) = pool.unseat(sub_bag) {
            match &mut run {
                Some(run) => drop(run.append(mapping)),
                None => run = Some(mapping),
            }
        }
    }
}
