//! Large blocks: each between guards, at a random offset of up to a page, with a canary after it.

mod body;
mod lists;
mod record;
mod stash;

pub use lists::LargeBlocks;

use super::cache::Cache;
use super::class::LARGEST_SMALL;
use super::guards::{COST, Need};
use super::sub_bag::Shelf;
use super::{Claim, Heap, Request, Resized};
use crate::defence::canary::{self, Canary};
use crate::defence::{self, Place};
use crate::report::{Block, Call, Detail, Fault, Kind, StackId};
use crate::sys::atomic::Relaxed;
use crate::sys::{Baseline, Guard, Mapping, Reservation, Span, page_size};
use body::Body;
use record::{Home, Large, State};

/// A growing block gets up to this many usable bytes more than it asks for, so that few of its steps
/// take a system call. It keeps the guard well within reach.
const SLACK: usize = 256 << 10;

/// Where a large block lies within its usable pages.
fn place_of(block: Block) -> Place {
    Place { offset: block.address % page_size(), size: block.size }
}

/// The length of a mapping for a block at `place`.
fn len_for(place: Place) -> Option<usize> {
    Some(body::len_for(place.offset.checked_add(place.size)?.checked_add(canary::LEN)?)?.max(lists::SHORTEST))
}

/// Kept mappings come in four lengths to a doubling, so that freed ones suit later blocks.
fn kept_len(len: usize) -> Option<usize> {
    len.checked_next_multiple_of((len.checked_next_power_of_two()? / 8).max(page_size()))
}

impl Heap {
    pub(super) fn allocate_large(&self, request: Request, owner: Option<&'static Shelf>, call: Call) -> Option<usize> {
        let offset = self.large.lists.lock().random.below(page_size() / request.align) * request.align;
        let place = Place { offset, size: request.size };
        let roomy = len_for(Place { offset, size: request.room });
        let large = roomy.and_then(|len| self.house(len, request.align, owner, call));
        let large = large.or_else(|| {
            (request.room > request.size).then(|| self.house(len_for(place)?, request.align, owner, call))?
        })?;

        let mut home = large.home.lock();
        let range = home.range();
        let address = self.large.register(large, range).and_then(|()| {
            let body = home.body()?;
            body.fence_at(place.end() + canary::LEN, &self.guards).then_some(())?;
            Canary::of(Baseline, &self.key, body.usable()?, place).write_new();
            Some(body.usable()?.start() + offset)
        });
        let Some(address) = address else {
            drop(home);
            self.large.discard(self, large);
            return None;
        };
        large.set_block(Block { address, size: request.size, allocated: call.stack, freed: StackId::default() });
        large.set_state(State::Live);
        self.large.live_bytes.fetch_add(request.size, Relaxed);
        Some(address)
    }

    /// A record with a mapping of at least `len` bytes, and no usable pages yet.
    fn house(&self, len: usize, align: usize, owner: Option<&'static Shelf>, call: Call) -> Option<&'static Large> {
        if let Some(large) = self.large.take_kept(kept_len(len)?, align, owner) {
            let opened = large.home.lock().body().is_some_and(|body| body.uncover(&self.guards));
            if opened {
                return Some(large);
            }
            self.large.reuse(self, large);
        }
        let large = self.large.new_record()?;
        large.owner.set(owner);
        let is_own = owner.is_none() && self.guards.spend(Need::OwnMapping);
        let recycled = (is_own && align <= page_size()).then(|| self.recycled(len)).flatten();
        let body = recycled.or_else(|| {
            let body = Body::new(if is_own { len } else { kept_len(len)? }, align)?;
            self.make_room(len, call);
            Some(body)
        });
        let Some(body) = body else {
            self.guards.refund(usize::from(is_own) * COST);
            self.large.discard(self, large);
            return None;
        };
        *large.home.lock() = if is_own { Home::Own(body) } else { Home::Kept(body) };
        Some(large)
    }

    /// Stashed pages, in a mapping of `len` bytes or up to twice that.
    fn recycled(&self, len: usize) -> Option<Body> {
        let mut body = self.large.with_stash(|stash| stash.take(len))?;
        if body.pages().len() / 2 > len {
            body.truncate(len);
        }
        if body.pages().len() < len && body.grow(len, &self.guards).is_err() {
            body.into_mapping(&self.guards);
            return None;
        }
        Some(body)
    }

    /// Locks and checks the block at `address` before it is freed or resized. Fails if there is no such block.
    fn examine_large(
        &self,
        address: usize,
        claim: Claim,
        unprotect: bool,
        call: Call,
    ) -> Option<(&'static Large, Guard<'static, Home>)> {
        let large = self.large.find(address);
        let is_it = |large: &&Large| large.is_live() && large.block().address == address;
        let locked = large.filter(is_it).map(|large| (large, large.home.lock())).filter(|(large, _)| is_it(large));
        let Some((large, mut home)) = locked else {
            let block = large.map(Large::block);
            let kind =
                if block.is_some_and(|block| block.address == address) { Kind::DoubleFree } else { Kind::InvalidFree };
            self.report(Fault::new(kind, address, block), call);
            return None;
        };
        let (block, body) = (large.block(), home.body()?);
        if unprotect {
            body.unprotect();
        }
        let usable = body.usable()?;
        if let Some(fault) = self.large_overflow(block, usable, unprotect) {
            self.report(fault, call);
            usable.clear(0..place_of(block).offset);
            Canary::of(Baseline, &self.key, usable, place_of(block)).repair();
        }
        if let Some(detail) = claim.mismatch(address, block.size) {
            self.report(Fault::new(Kind::WrongSize, address, Some(block)).with(detail), call);
        }
        Some((large, home))
    }

    /// The damage to a live block's canary or, with `before`, to the zeros before it.
    fn large_overflow(&self, block: Block, usable: Span, before: bool) -> Option<Fault> {
        let place = place_of(block);
        let canary = Canary::of(Baseline, &self.key, usable, place);
        let (at, change) = if canary.is_intact() {
            let damaged = usable.part(0..place.offset).filter(|slack| before && !slack.is_zero(Baseline))?;
            defence::changes(damaged, 0..place.offset, |_| Some(0))
        } else {
            canary.damage(true)
        }?;
        Some(Fault::new(Kind::Overflow, usable.start() + at, Some(block)).with(Detail::Changed(change)))
    }

    pub(super) fn free_large(&self, address: usize, claim: Claim, call: Call) {
        let Some((large, mut home)) = self.examine_large(address, claim, true, call) else { return };
        let block = large.block();
        large.set_state(State::Freed);
        large.set_block(Block { freed: call.stack, ..block });
        large.id.store(0, Relaxed);
        self.large.live_bytes.fetch_sub(block.size, Relaxed);
        self.limit.refund(block.size);
        *home = match core::mem::take(&mut *home) {
            Home::Own(body) => Home::Sealed(self.vacate(body)),
            Home::Kept(mut body) => {
                body.cover(&self.guards);
                Home::Kept(body)
            }
            other => other,
        };
        drop(home);
        self.large.quarantine(self, large);
    }

    /// Moves a freed block's pages to the stash or drops them, and answers with its addresses.
    fn vacate(&self, mut body: Body) -> Reservation {
        let wanted = Mapping::can_relocate() && self.large.with_stash(|stash| stash.wants(body.pages().len()));
        let Some(addresses) = wanted.then(|| body.recycle(&self.guards)).flatten() else {
            return body.into_mapping(&self.guards).seal();
        };
        if self.has_sweep {
            body.scrub(&self.guards);
        }
        self.large.with_stash(|stash| stash.put(body)).map(|oldest| oldest.into_mapping(&self.guards));
        self.large.unstash(self, |stash, _| stash.excess());
        addresses
    }

    pub(super) fn resize_large(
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
        Canary::of(Baseline, &self.key, span, after).write();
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

    /// Checks every live block that no other thread is freeing or resizing, and answers with the number of faults.
    pub(super) fn verify_large(&self, call: Call) -> usize {
        let overflow = |large: &'static Large| {
            let mut home = large.home.try_lock().filter(|_| large.is_live())?;
            self.large_overflow(large.block(), home.body()?.usable()?, true)
        };
        self.large.every().filter_map(overflow).inspect(|fault| self.report(*fault, call)).count()
    }
}
