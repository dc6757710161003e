//! Resizing a large block without copying it: by moving its second guard, or its whole mapping.

use super::body::{self, Body};
use super::damage::place_of;
use super::record::Large;
use super::supply::Supply;
use crate::defence::canary::{self, LongCanary};
use crate::defence::free_check::wipe_range;
use crate::heap::space::policy;
use crate::sys::{Place, Readable, page_size};

/// The length of a mapping for a block at `place`, unless no block can be so large.
pub fn len_for(place: Place) -> Option<usize> {
    isize::try_from(place.size).ok()?;
    body::len_for(place.end() + canary::LEN)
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
    let roomy = (needed + policy::slack(size)).min(most);
    let wanted = if needed > usable {
        roomy
    } else if usable > roomy + page_size() {
        needed
    } else {
        usable
    };
    body.fence_at(wanted, &common.guards).then_some(())?;
    if wanted < usable {
        body.is_pinned |= !is_free_to_unmap;
        body.shed(|left| supply.index.shorten(large, left.min(large.range().len())));
    }
    let span = body.usable()?;
    wipe_range(span, before.end().min(after.end())..before.end() + LongCanary::LEN);
    LongCanary::of(common.secrets.key, span, after).write(span);
    large.set_block(span.start() + after.offset, size);
    if large.range() != body.range() {
        supply.index.register(large, body.range());
    }
    if span.len() > usable {
        common.note_fresh(span.len() - usable);
    }
    Some(large.block().address)
}

/// Lengthens a mapping to `len` bytes and room for more, and holds back any addresses that it leaves.
fn grow(supply: &Supply, large: &'static Large, body: &mut Body, len: usize) -> Option<()> {
    let (guards, usable) = (&supply.common.guards, body.usable()?.len());
    supply.index.forget(large);
    let grown = body
        .grow(len.saturating_add(policy::room_to_grow(body.pages().len(), len)), guards)
        .or_else(|()| body.grow(len, guards));
    let Ok(left) = grown else {
        let _ = body.fence_at(usable, guards);
        supply.index.register(large, body.range());
        return None;
    };
    left.into_iter().for_each(|left| supply.hold_back_left(large, left));
    Some(())
}
