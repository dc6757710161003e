//! Unmapping runs of spare address space, which may then serve any size or anything else.

use core::iter::successors;
use core::ops::Range;

use super::policy::Pressure;
use super::pool::Pool;
use crate::heap::small::sub_bag::SubBag;
use crate::sys::Mapping;
use crate::sys::atomic::Relaxed;

/// The run of spare pieces whose lowest starts at `start`, if there is one. `spare_at` finds the piece around an address.
pub fn run_from(start: usize, spare_at: impl Fn(usize) -> Option<Range<usize>>) -> Option<Range<usize>> {
    let first = spare_at(start).filter(|_| spare_at(start - 1).is_none());
    Some(start..successors(first, |piece| spare_at(piece.end)).last()?.end)
}

/// Unmaps sub-bags that the pool has and no arena does, as far as `pressure` calls for.
pub fn unmap_spares(pool: &mut Pool, pressure: Pressure) {
    let Some(shortest) = pool.spare.due(pool.frontier.mapped - pool.frontier.uncut().len(), pressure) else { return };
    if pressure != Pressure::Routine {
        pool.frontier.unmap_unused();
    }
    pool.spare.is_shrinking = true;
    for sub_bag in pool.directory.every() {
        let spare_at = |address| pool.directory.at(address).filter(|it| it.belongs_to(&pool.token)).map(SubBag::range);
        let run = run_from(sub_bag.range().start, spare_at)
            .and_then(|run| if pressure == Pressure::Refused { Some(run) } else { between_guards(pool, run) });
        if let Some(run) = run.filter(|run| run.len() >= shortest) {
            unmap_run(pool, run);
        }
    }
}

/// Releases the pages of records and of the page map that only unmapped sub-bags had.
pub fn release_metadata(pool: &mut Pool) {
    if core::mem::take(&mut pool.has_lifted) {
        SubBag::release_records(pool.directory.ever_made());
        pool.directory.by_address.release_empty();
    }
}

/// The part of `run` that can go while its neighbours keep a guard within reach, whatever comes to fill the hole.
fn between_guards(pool: &Pool, run: Range<usize>) -> Option<Range<usize>> {
    let is_ours = |address| pool.directory.at(address).is_some() || pool.frontier.uncut().contains(&address);
    let members = || successors(pool.directory.at(run.start), |it| pool.directory.at(it.range().end));
    let guarded = || members().take_while(|it| it.range().start < run.end).filter(|it| it.guards.load(Relaxed) != 0);
    let start = if is_ours(run.start - 1) { guarded().next()?.range().end } else { run.start };
    Some(start..if is_ours(run.end) { guarded().last()?.range().start } else { run.end })
}

fn unmap_run(pool: &mut Pool, mut run: Range<usize>) {
    // It is unmapped by one call, when this is dropped.
    let mut all: Option<Mapping> = None;
    while !run.is_empty()
        && let Some(mapping) = pool.directory.at(run.start).and_then(|sub_bag| pool.lift(sub_bag))
    {
        run.start = mapping.range().end;
        match &mut all {
            Some(all) => drop(all.append(mapping)),
            None => all = Some(mapping),
        }
    }
}
