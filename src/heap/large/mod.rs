//! Large blocks: each between guards, at a random offset of up to a page, with a canary after it.

mod body;
mod lists;
mod record;
mod resize;
mod stash;

pub use lists::LargeBlocks;
pub use record::Large;

use core::ops::Range;

use super::guards::{COST, Need};
use super::sub_bag::Shelf;
use super::{Claim, Heap, Request};
use crate::defence::canary::{self, Canary};
use crate::defence::{self, Place};
use crate::report::{Block, Call, Detail, Fault, Kind, StackId};
use crate::sys::atomic::Relaxed;
use crate::sys::{Baseline, Guard, Mapping, Reservation, Span, page_size};
use body::Body;
use record::{Home, State};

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
            Canary::of(Baseline, self.key, body.usable()?, place).write_new();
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
            Canary::of(Baseline, self.key, usable, place_of(block)).repair();
        }
        if let Some(detail) = claim.mismatch(address, block.size) {
            self.report(Fault::new(Kind::WrongSize, address, Some(block)).with(detail), call);
        }
        Some((large, home))
    }

    /// The damage to a live block's canary or, with `slack`, to the zeros in the rest of its first and last pages.
    fn large_overflow(&self, block: Block, usable: Span, slack: bool) -> Option<Fault> {
        let place = place_of(block);
        let canary = Canary::of(Baseline, self.key, usable, place);
        let after = place.end() + canary::LEN;
        let in_slack = |range: Range<usize>| {
            let (ragged, rest) =
                (range.start..range.start.next_multiple_of(16), range.start.next_multiple_of(16)..range.end);
            let clean = ragged.clone().all(|at| usable.byte(at) == Some(0))
                && usable.part(rest).is_none_or(|rest| rest.is_zero(Baseline));
            if clean { None } else { defence::changes(usable, range, |_| Some(0)) }
        };
        let (at, change) = match canary.is_intact() {
            false => canary.damage(true),
            true if slack => in_slack(0..place.offset).or_else(|| in_slack(after..after.next_multiple_of(page_size()))),
            true => None,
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

    /// Checks every live block that no other thread is freeing or resizing, and answers with the number of faults.
    pub(super) fn verify_large(&self, call: Call) -> usize {
        let overflow = |large: &'static Large| {
            let mut home = large.home.try_lock().filter(|_| large.is_live())?;
            self.large_overflow(large.block(), home.body()?.usable()?, true)
        };
        self.large.every().filter_map(overflow).inspect(|fault| self.report(*fault, call)).count()
    }
}
