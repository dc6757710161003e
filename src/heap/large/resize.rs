//! Resizing a large block without copying it: by moving its second guard, or its whole mapping.

use super::body::{self, Body};
use super::damage::place_of;
use super::index::SHORTEST;
use super::record::Large;
use super::supply::Supply;
use crate::defence::canary::{self, Canary};
use crate::sys::{Baseline, Place, Readable, page_size};

/// A growing block gets up to this many usable bytes more than it asks for, so that few of its steps
/// take a system call. It keeps the guard well within reach.
const SLACK: usize = 256 << 10;

/// The length of a mapping for a block at `place`, unless no block can be so large.
pub fn len_for(place: Place) -> Option<usize> {
    isize::try_from(place.size).ok()?;
    Some(body::len_for(place.end() + canary::LEN)?.max(SHORTEST))
}

/// Makes the block of `large`, whose home is locked and whose memory is `body`, `size` bytes long. Answers with its address.
pub fn stretch(supply: &Supply, large: &'static Large, body: &mut Body, size: usize, may_move: bool) -> Option<usize> {
    let common = supply.common;
    // Addresses that are kept, or that will be parked, must not slip out of our hands even for a moment.
    let is_free_to_unmap = body.is_own && common.parked.is_none();
    let before = place_of(large.block());
    let after = Place { size, ..before };
    let (len, usable) = (len_for(after)?, body.usable()?.len());
    if len > body.pages().len() {
        (may_move && is_free_to_unmap).then(|| grow(supply, large, body, len))??;
    }
    let (needed, most) = (after.end() + canary::LEN, body.pages().len() - 2 * page_size());
    let wanted = if needed > usable { (needed + (size / 4).min(SLACK)).min(most) } else { usable };
    if !body.fence_at(if wanted > needed + 2 * SLACK { needed } else { wanted }, &common.guards) {
        return None;
    }
    if body.usable()?.len() < usable {
        supply.index.forget(large);
        body.shed(is_free_to_unmap && len >= SHORTEST + page_size());
    }
    let span = body.usable()?;
    span.clear(before.end().min(after.end())..before.end() + canary::LEN);
    Canary::of(Baseline, common.secrets.key, span, after).write();
    large.set_block(span.start() + after.offset, size);
    if large.range() != body.range() {
        supply.index.register(large, body.range());
    }
    if span.len() > usable {
        common.note_fresh(span.len() - usable);
    }
    Some(large.block().address)
}

/// Lengthens a mapping to `len` bytes and half as many again, and holds back any addresses that it leaves.
fn grow(supply: &Supply, large: &'static Large, body: &mut Body, len: usize) -> Option<()> {
    let (guards, usable) = (&supply.common.guards, body.usable()?.len());
    supply.index.forget(large);
    let grown = body.grow(len.saturating_add(len / 2), guards).or_else(|()| body.grow(len, guards));
    let Ok(left) = grown else {
        let _ = body.fence_at(usable, guards);
        supply.index.register(large, body.range());
        return None;
    };
    left.into_iter().for_each(|left| supply.hold_back_left(large, left));
    Some(())
}
