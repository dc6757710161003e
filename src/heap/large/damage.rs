//! The checks on a large block: its canary, and the zeros in the rest of its first and last pages.

use core::ops::Range;

use super::body::Body;
use super::record::{Home, Large};
use crate::defence::canary::LongCanary;
use crate::defence::changes;
use crate::heap::common::Common;
use crate::heap::request::Claim;
use crate::report::{Block, Call, Detail, Fault, Kind};
use crate::sys::{Disowned, Guard, Place, Readable, page_size};

/// Where a large block lies within its usable pages.
pub fn place_of(block: Block) -> Place {
    Place { offset: block.address % page_size(), size: block.size }
}

/// Locks the block of `found` that starts at the pointer, takes its memory out and checks it, with its `slack` if that
/// is asked for. Fails if there is no such block.
pub fn examine(
    common: &Common,
    found: Option<&'static Large>,
    disowned: &mut Disowned,
    (claim, slack): (Claim, bool),
    call: Call,
) -> Option<(&'static Large, Guard<'static, Home>, Body)> {
    let address = disowned.pointer();
    let taken = found.filter(|large| large.is_live()).and_then(|large| {
        let mut home = large.home.lock();
        match core::mem::take(&mut *home) {
            Home::Live(lent) => match lent.take_back(disowned) {
                Ok(body) => return Some((large, home, body)),
                Err(lent) => *home = Home::Live(lent),
            },
            other => *home = other,
        }
        None
    });
    let block = found.map(Large::block);
    let (Some((large, home, mut body)), Some(block)) = (taken, block) else {
        let kind =
            if block.is_some_and(|block| block.address == address) { Kind::DoubleFree } else { Kind::InvalidFree };
        common.report(Fault::new(kind, address, block), call);
        return None;
    };
    if slack {
        body.unprotect(&common.guards);
    }
    if let Some(usable) = body.usable()
        && let Some(fault) = overflow(common, block, usable, slack)
    {
        common.report(fault, call);
        usable.clear(0..place_of(block).offset);
        usable.clear(place_of(block).end()..usable.len());
        LongCanary::of(common.secrets.key, usable, place_of(block)).write(usable);
    }
    if let Some(detail) = claim.mismatch(address, block.size) {
        common.report(Fault::new(Kind::WrongSize, address, Some(block)).with(detail), call);
    }
    Some((large, home, body))
}

/// The damage to a live block's canary or, with `slack`, to the zeros in the rest of its first and last pages.
pub fn overflow(common: &Common, block: Block, usable: impl Readable, slack: bool) -> Option<Fault> {
    let place = place_of(block);
    let canary = LongCanary::of(common.secrets.key, usable, place);
    let after = usable.len().min(place.end() + LongCanary::LEN);
    let in_slack = |range: Range<usize>| {
        let aligned = range.start.next_multiple_of(8);
        let clean =
            (range.start..aligned).all(|at| usable.byte(at) == Some(0)) && usable.are_words_zero(aligned..range.end);
        if clean { None } else { changes(usable, range, |_| Some(0)) }
    };
    let (at, change) = match (place.end()..after).all(|at| usable.byte(at) == Some(canary.byte(at))) {
        false => changes(usable, place.end()..usable.len(), |at| Some(canary.byte(at))),
        true if slack => in_slack(0..place.offset).or_else(|| in_slack(after..after.next_multiple_of(page_size()))),
        true => None,
    }?;
    Some(Fault::new(Kind::Overflow, usable.start() + at, Some(block)).with(Detail::Changed(change)))
}
