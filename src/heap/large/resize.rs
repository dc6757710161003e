//! Resizing a large block without copying it: by moving its second guard, or its whole mapping.

use super::body::Body;
use super::record::{Home, Large};
use super::{len_for, lists, place_of};
use crate::defence::Place;
use crate::defence::canary::{self, Canary};
use crate::heap::cache::Cache;
use crate::heap::class::LARGEST_SMALL;
use crate::heap::guards::{COST, Need};
use crate::heap::{Claim, Heap, Resized};
use crate::report::{Block, Call};
use crate::sys::atomic::Relaxed;
use crate::sys::{Baseline, Guard, Mapping, page_size};

/// A growing block gets up to this many usable bytes more than it asks for, so that few of its steps
/// take a system call. It keeps the guard well within reach.
const SLACK: usize = 256 << 10;

impl Heap {
    pub(in crate::heap) fn resize_large(
        &self,
        cache: Option<&mut Cache>,
        address: usize,
        claim: Claim,
        size: usize,
        call: Call,
    ) -> Resized {
        let Some((large, home)) = self.examine_large(address, claim, false, call) else { return Resized::Refused };
        let old = large.block();
        if size < old.size && size <= LARGEST_SMALL / 2 {
            return Resized::MustMove(old.size);
        }
        let gain = size.saturating_sub(old.size);
        if size > isize::MAX as usize || !self.limit.charge(gain) {
            return Resized::Refused;
        }
        let may_move = claim.align.is_none_or(|align| align <= page_size());
        let address = self.stretch(large, home, size, may_move, call).or_else(|| {
            // A copy needs more address space still, so it is now that the heap should give some up.
            let refused = may_move && Mapping::new(gain).is_none() && self.reclaim(cache, gain, call);
            refused.then(|| self.stretch(large, large.home.lock(), size, true, call))?
        });
        let Some(address) = address else {
            self.limit.refund(gain);
            return Resized::MustMove(old.size);
        };
        self.limit.refund(old.size.saturating_sub(size));
        self.large.live_bytes.fetch_add(size.wrapping_sub(old.size), Relaxed);
        Resized::To(address)
    }

    /// Makes a block `size` bytes long without copying it, and answers with its address.
    fn stretch(
        &self,
        large: &'static Large,
        mut home: Guard<Home>,
        size: usize,
        may_move: bool,
        call: Call,
    ) -> Option<usize> {
        // Addresses that a sweep or a context guards must not slip out of our hands, even for a moment.
        let is_free_to_unmap = matches!(*home, Home::Own(_)) && !self.has_sweep;
        let old = large.block();
        let (before, after) = (place_of(old), Place { size, ..place_of(old) });
        let (needed, len) = (after.end() + canary::LEN, len_for(after)?);
        let body = home.body()?;
        let usable = body.usable()?.len();
        if len > body.pages().len() {
            (may_move && is_free_to_unmap).then(|| self.grow(large, body, len, call))??;
        }
        let most = body.pages().len() - 2 * page_size();
        let wanted = if needed > usable { (needed + (size / 4).min(SLACK)).min(most) } else { usable };
        if !body.fence_at(if wanted > needed + 2 * SLACK { needed } else { wanted }, &self.guards) {
            return None;
        }
        if body.usable()?.len() < usable {
            large.set_range(0..0);
            body.shed(is_free_to_unmap && len >= lists::SHORTEST + page_size());
        }
        let span = body.usable()?;
        span.clear(before.end().min(after.end())..before.end() + canary::LEN);
        Canary::of(Baseline, self.key, span, after).write();
        let address = span.start() + after.offset;
        large.set_block(Block { address, size, allocated: call.stack, ..old });
        let grown = span.len().saturating_sub(usable);
        if large.range() != home.range() {
            self.large.register_anyway(large, home.range());
        }
        drop(home);
        if grown != 0 {
            self.make_room(grown, call);
        }
        Some(address)
    }

    /// Lengthens a mapping to `len` bytes and half as many again, and quarantines any addresses that it leaves.
    fn grow(&self, large: &'static Large, body: &mut Body, len: usize, call: Call) -> Option<()> {
        let (range, usable) = (large.range(), body.usable()?.len());
        large.set_range(0..0);
        let grown = body.grow(len.saturating_add(len / 2), &self.guards).or_else(|()| body.grow(len, &self.guards));
        let Ok(left) = grown else {
            let _ = body.fence_at(usable, &self.guards);
            large.set_range(range);
            return None;
        };
        if let Some(left) = left
            && self.guards.spend(Need::LargeGuard)
        {
            let Some(ghost) = self.large.new_record() else {
                self.guards.refund(COST);
                return Some(());
            };
            ghost.set_block(Block { freed: call.stack, ..large.block() });
            ghost.owner.set(None);
            let _ = self.large.register(ghost, left.range());
            *ghost.home.lock() = Home::Sealed(left);
            self.large.quarantine(self, ghost);
        }
        Some(())
    }
}
