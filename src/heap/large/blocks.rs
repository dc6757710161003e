//! Allocating, freeing and resizing large blocks.

use core::iter::successors;

use super::damage::{self, place_of};
use super::index::Index;
use super::mapping::BlockMapping;
use super::record::{Backing, Large, Stage};
use super::resize::{len_for, resize_in_slot, stretch};
use super::supply::Supply;
use crate::defence::canary;
use crate::defence::free_check::wipe_touched;
use crate::defence::random::below;
use crate::heap::common::Common;
use crate::heap::request::{Claim, Request, Resized};
use crate::heap::small::class::LARGEST_SMALL;
use crate::report::Call;
use crate::sys::atomic::Relaxed;
use crate::sys::{Baseline, Disowned, Mapping, Place, Readable, page_size};

/// Counts of live large blocks.
#[derive(Clone, Copy)]
pub struct LargeTally {
    /// How many there are.
    pub blocks: usize,
    /// The bytes asked for.
    pub bytes: usize,
    /// The bytes of the pages that those lie on.
    pub resident: usize,
}

/// Where a new block is to lie.
#[derive(Clone, Copy)]
pub struct Placement {
    /// Names the only requests that may ever get its addresses, or is zero.
    pub group: usize,
    /// The bytes before it in its first page.
    pub offset: usize,
    /// The fewest bytes between it and the second guard.
    pub tail: usize,
    /// Whether it may be in a slot, and so stay accessible once it is freed.
    pub may_be_slot: bool,
}

/// All large blocks.
pub struct LargeBlocks {
    common: &'static Common,
    /// Finds them.
    pub index: &'static Index,
    /// Their mappings, before and after.
    pub supply: Supply,
}

impl LargeBlocks {
    /// No blocks yet.
    pub fn new(common: &'static Common) -> Option<Self> {
        let index = Index::new()?;
        Some(Self { common, index, supply: Supply::new(common, index)? })
    }

    /// Counts the block at `place` as live once more, or once less.
    fn count(&self, place: Place, times: isize) {
        let amounts = [1, place.size, (place.end() + 1).next_multiple_of(page_size())];
        for (count, amount) in self.supply.live.iter().zip(amounts) {
            count.fetch_add(amount.wrapping_mul(times as usize), Relaxed);
        }
    }

    /// The counts.
    pub fn tally(&self) -> LargeTally {
        let [blocks, bytes, resident] = self.supply.live.each_ref().map(|count| count.load(Relaxed));
        LargeTally { blocks, bytes, resident }
    }

    /// Allocates a block, and answers with its address. If it has a `group`, only that group will ever get those addresses.
    pub fn allocate(&self, request: Request, group: usize, call: Call) -> Option<usize> {
        // A block is never page-aligned by chance: a call of `madvise` that fails on glibc would then wipe its canary.
        let first = usize::from(request.align < page_size());
        let positions = (page_size() / request.align).saturating_sub(first);
        let offset = (first + below(self.common.secrets.draw(), positions)) * request.align;
        self.allocate_at(request, Placement { group, offset, tail: canary::LEN, may_be_slot: true }, call)
    }

    /// [`Self::allocate`], at a place of the caller's choosing.
    pub fn allocate_at(&self, request: Request, placement: Placement, call: Call) -> Option<usize> {
        let Placement { offset, tail, .. } = placement;
        let place = Place { offset, size: request.size };
        // The length allows for any offset, so that blocks of one size fit each other's mappings.
        let len = |size| len_for(Place { offset: page_size().saturating_sub(request.align), size });
        let acquire = |room| self.supply.acquire(len(room)?, Request { room, ..request }, placement, call);
        // Some room is better than none, with which each step of a block's growth would copy it.
        let mut spares = successors(Some(request.room - request.size), |&spare| (spare != 0).then_some(spare / 8));
        let (large, mut mapping) = spares.find_map(|spare| acquire(request.size + spare))?;

        let has_guards = mapping.set_usable(usable_for(&mapping, place.end() + tail, request), &self.common.guards);
        let Some(usable) = mapping.usable().filter(|_| has_guards) else {
            self.supply.abandon(large, mapping);
            return None;
        };
        // The canary is written by reading first, which would fault a fresh page in twice.
        usable.set_word(place.end() & !7, 0);
        damage::canary_of(self.common, large, usable, place).write(usable);
        let address = usable.start() + offset;
        let mut backing = large.backing.lock();
        if large.range() != mapping.range() {
            self.index.register(large, mapping.range());
        }
        large.set_block(address, request.size);
        *backing = Backing::Live(mapping.lend(address));
        large.set_stage(Stage::Live);
        self.count(place, 1);
        Some(address)
    }

    /// Checks a block and ends it. Its memory is wiped if it is a slot, and otherwise made inaccessible. Fails if there is
    /// no such block.
    pub fn retire(&self, disowned: &mut Disowned, claim: Claim, call: Call) -> Option<&'static Large> {
        let found = self.index.find(disowned.pointer());
        let (large, mut backing, mapping) = damage::examine(self.common, found, disowned, (claim, true), call)?;
        let place = place_of(large.block());
        large.set_stage(Stage::Freed);
        self.count(place, -1);
        if self.supply.note_free(large, &mapping) {
            // The rest of its first and last pages has just been found to be zero.
            let block = mapping.usable().and_then(|usable| usable.part(place.offset..place.end() + canary::LONG_LEN));
            if let Some(block) = block {
                wipe_touched(Baseline, block);
            }
            *backing = Backing::Wiped(mapping);
            large.set_stage(Stage::Wiped);
        } else {
            *backing = self.supply.make_inaccessible(large, mapping);
        }
        Some(large)
    }

    /// Checks a block, and resizes it if that takes no copying. `reclaim_addresses` is asked when the system refuses
    /// so many bytes, and answers whether to try again.
    pub fn resize(
        &self,
        disowned: &mut Disowned,
        claim: Claim,
        size: usize,
        call: Call,
        reclaim_addresses: impl FnOnce(usize) -> bool,
    ) -> Resized {
        let found = self.index.find(disowned.pointer());
        let Some((large, mut backing, mut mapping)) =
            damage::examine(self.common, found, disowned, (claim, false), call)
        else {
            return Resized::Refused;
        };
        let old = large.block();
        let address = if mapping.is_slot() {
            resize_in_slot(&self.supply, large, &mut mapping, size)
        } else if size < old.size && size <= LARGEST_SMALL / 2 {
            None
        } else {
            let gain = size.saturating_sub(old.size);
            let may_move = claim.align.is_none_or(|align| align <= page_size());
            let mut attempt = || stretch(&self.supply, large, &mut mapping, size, may_move);
            attempt().or_else(|| {
                // A copy needs more address space still, so it is now that the heap should give some up.
                (gain != 0 && may_move && !self.has_room_for(gain) && reclaim_addresses(gain)).then(attempt)?
            })
        };
        *backing = Backing::Live(mapping.lend(large.block().address));
        self.count(place_of(large.block()), 1);
        self.count(place_of(old), -1);
        address.map_or(Resized::MustMove(old.size), Resized::To)
    }

    /// Unmaps the room to grow of every live block that is not being resized or freed.
    pub fn unmap_room(&self) {
        // No fork must copy a block's lock while it is held here, since the block is another thread's.
        let _no_fork = self.supply.lists.lock();
        for large in self.index.every().filter(|large| large.is_live()) {
            if let Some(Backing::Live(mapping)) = large.backing.try_lock().as_deref_mut() {
                mapping.unmap_room(|left| self.index.shorten(large, left.len()));
            }
        }
    }

    /// Whether the system would map `len` more bytes, asked at a moment when the heap is not trying its limits.
    pub fn has_room_for(&self, len: usize) -> bool {
        let _no_probe = self.supply.lists.lock();
        Mapping::new(len).is_some()
    }

    /// See [`crate::sys::Lock::freeze`].
    pub fn freeze(&self) {
        self.supply.lists.freeze();
    }

    /// See [`crate::sys::Lock::thaw`].
    pub fn thaw(&self) {
        self.supply.lists.thaw();
    }
}

/// The bytes that should lie between the guards of `mapping`, for a block that `needs` so many. A slot's second guard starts
/// where it suits any block of this size, which keeps the check short; and moves once at most, as far as it can.
fn usable_for(mapping: &BlockMapping, needs: usize, request: Request) -> usize {
    match mapping.usable().map(Readable::len) {
        _ if !mapping.is_slot() => needs,
        None => (page_size() + request.size).max(needs).min(mapping.capacity()),
        Some(usable) if needs <= usable => usable,
        Some(_) => mapping.capacity(),
    }
}
