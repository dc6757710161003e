//! The checks on a large block: its canary, the zeros in the rest of its first and last pages, and a free slot's zeros.

use core::ops::Range;

use super::mapping::BlockMapping;
use super::record::{Backing, Large};
use crate::defence::canary::{LONG_LEN, LongCanary};
use crate::defence::changes;
use crate::heap::common::Common;
use crate::heap::request::Claim;
use crate::report::{Block, Call, Detail, Fault, Kind};
use crate::sys::{Baseline, Disowned, Guard, Place, Readable, page_size};

/// Where a large block lies within its usable pages.
pub fn place_of(block: Block) -> Place {
    Place { offset: block.address % page_size(), size: block.size }
}

/// The canary of a block of `large` that lies at `place`.
pub fn canary_of(common: &Common, large: &Large, usable: impl Readable, place: Place) -> LongCanary {
    let canary = LongCanary::of(common.secrets.key, usable, place);
    if large.is_page_aligned() { canary.with_witness() } else { canary }
}

/// Locks the block of `found` that starts at the pointer, takes its memory out and checks it. The check is a whole one if the
/// block `is_ending`. Fails if there is no such block.
pub fn examine(
    common: &Common,
    found: Option<&'static Large>,
    disowned: &mut Disowned,
    (claim, is_ending): (Claim, bool),
    call: Call,
) -> Option<(&'static Large, Guard<'static, Backing>, BlockMapping)> {
    let address = disowned.pointer();
    let taken = found.filter(|large| large.is_live()).and_then(|large| {
        let mut backing = large.backing.lock();
        match core::mem::take(&mut *backing) {
            Backing::Live(lent) => match lent.take_back(disowned) {
                Ok(mapping) => return Some((large, backing, mapping)),
                Err(lent) => *backing = Backing::Live(lent),
            },
            other => *backing = other,
        }
        None
    });
    let Some((large, backing, mut mapping)) = taken else {
        let block = found.map(Large::block);
        let kind =
            if block.is_some_and(|block| block.address == address) { Kind::DoubleFree } else { Kind::InvalidFree };
        common.report(Fault::new(kind, address, block), call);
        return None;
    };
    let (block, place) = (large.block(), place_of(large.block()));
    if is_ending && !mapping.is_slot() {
        mapping.unprotect(&common.guards);
    }
    if let Some(usable) = mapping.usable()
        && let Some(fault) = overflow(common, large, usable, is_ending)
    {
        common.report(fault, call);
        usable.clear(0..place.offset);
        usable.clear(place.end()..usable.len());
        canary_of(common, large, usable, place).write(usable);
    }
    if let Some(detail) = claim.mismatch(address, block.size) {
        common.report(Fault::new(Kind::WrongSize, address, Some(block)).with(detail), call);
    }
    Some((large, backing, mapping))
}

/// The damage to the canary of the live block of `large` or, with `slack`, to the rest of its first and last pages.
pub fn overflow(common: &Common, large: &Large, usable: impl Readable, slack: bool) -> Option<Fault> {
    let (block, place) = (large.block(), place_of(large.block()));
    let find = |canary: LongCanary| {
        let after = usable.len().min(place.end() + LONG_LEN);
        let in_range = |range: Range<usize>| changes(usable, range, |at| Some(canary.byte(at)));
        let in_slack = |range: Range<usize>| if is_zero(usable, range.clone()) { None } else { in_range(range) };
        if !(place.end()..after).all(|at| usable.byte(at) == Some(canary.byte(at))) {
            in_range(place.end()..usable.len())
        } else if slack {
            let page_end = after.next_multiple_of(page_size());
            let witness = canary.witness().unwrap_or(page_end..page_end);
            in_slack(0..place.offset).or_else(|| in_slack(after..witness.start)).or_else(|| in_range(witness))
        } else {
            None
        }
    };
    let canary = canary_of(common, large, usable, place);
    let mut damage = find(canary)?;
    // The kernel rounds the length in a call of `madvise` up, so a program that discards its block zeroes this part too.
    let rest_of_page = place.end()..place.end().next_multiple_of(page_size());
    if large.is_page_aligned() && is_zero(usable, rest_of_page.clone()) {
        damage = find(canary.without(rest_of_page))?;
    }
    let (at, change) = damage;
    Some(Fault::new(Kind::Overflow, usable.start() + at, Some(block)).with(Detail::Changed(change)))
}

/// Whether `range` is all zero. It ends at a multiple of 8.
fn is_zero(usable: impl Readable, range: Range<usize>) -> bool {
    let aligned = range.start.next_multiple_of(8);
    (range.start..aligned).all(|at| usable.byte(at) == Some(0)) && usable.are_words_zero(aligned..range.end)
}

/// The write after free that the free slot of `large` has had, if any. The slot is then all zero again.
pub fn repair_free_slot(large: &Large, mapping: &BlockMapping) -> Option<Fault> {
    let usable = mapping.usable().filter(|usable| !usable.is_zero(Baseline))?;
    let (at, change) = changes(usable, 0..usable.len(), |_| Some(0))?;
    usable.clear(0..usable.len());
    Some(Fault::new(Kind::WriteAfterFree, usable.start() + at, Some(large.block())).with(Detail::Changed(change)))
}
