//! Allocating, freeing and resizing large blocks.

use core::iter::successors;

use super::damage::{self, place_of};
use super::index::Index;
use super::record::{Home, Large, Stage};
use super::resize::{len_for, stretch};
use super::supply::Supply;
use crate::defence::canary::{self, LongCanary};
use crate::defence::random::below;
use crate::heap::common::Common;
use crate::heap::request::{Claim, Request, Resized};
use crate::heap::small::class::LARGEST_SMALL;
use crate::report::Call;
use crate::sys::atomic::{AtomicUsize, Relaxed};
use crate::sys::{Disowned, Mapping, Place, Readable, page_size};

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

/// All large blocks.
pub struct LargeBlocks {
    common: &'static Common,
    /// Finds them.
    pub index: &'static Index,
    /// Their mappings, before and after.
    pub supply: Supply,
    /// As in a [`LargeTally`].
    pub live: [AtomicUsize; 3],
}

impl LargeBlocks {
    /// No blocks yet.
    pub fn new(common: &'static Common) -> Option<Self> {
        let index = Index::new()?;
        Some(Self { common, index, supply: Supply::new(common, index)?, live: Default::default() })
    }

    /// Counts the block at `place` as live once more, or once less.
    fn count(&self, place: Place, times: isize) {
        for (count, amount) in self.live.iter().zip([1, place.size, (place.end() + 1).next_multiple_of(page_size())]) {
            count.fetch_add(amount.wrapping_mul(times as usize), Relaxed);
        }
    }

    /// The counts.
    pub fn tally(&self) -> LargeTally {
        let [blocks, bytes, resident] = self.live.each_ref().map(|count| count.load(Relaxed));
        LargeTally { blocks, bytes, resident }
    }

    /// Allocates a block, and answers with its address. If it has a `group`, only that group will ever get those addresses.
    pub fn allocate(&self, request: Request, group: usize) -> Option<usize> {
        let offset = below(self.common.secrets.draw(), page_size() / request.align) * request.align;
        self.allocate_at(request, group, offset, canary::LEN)
    }

    /// [`Self::allocate`], at an `offset` into the first page, and with at least `tail` bytes before the second guard.
    pub fn allocate_at(&self, request: Request, group: usize, offset: usize, tail: usize) -> Option<usize> {
        let place = Place { offset, size: request.size };
        let acquire = |size| self.supply.acquire_mapping(len_for(Place { offset, size })?, request.align, group);
        // Some room is better than none, with which each step of a block's growth would copy it.
        let mut spares = successors(Some(request.room - request.size), |&spare| (spare != 0).then_some(spare / 8));
        let (large, mut body) = spares.find_map(|spare| acquire(request.size + spare))?;

        let fenced = body.fence_at(place.end() + tail, &self.common.guards);
        let Some(usable) = body.usable().filter(|_| fenced) else {
            self.supply.abandon(large, body);
            return None;
        };
        // The canary is written by reading first, which would fault a fresh page in twice.
        usable.set_word(place.end() & !7, 0);
        LongCanary::of(self.common.secrets.key, usable, place).write(usable);
        let address = usable.start() + offset;
        let mut home = large.home.lock();
        self.index.register(large, body.range());
        large.set_block(address, request.size);
        *home = Home::Live(body.lend(address));
        large.set_stage(Stage::Live);
        self.count(place, 1);
        Some(address)
    }

    /// Checks a block, ends it and makes its memory inaccessible. Fails if there is no such block.
    pub fn retire(&self, disowned: &mut Disowned, claim: Claim, call: Call) -> Option<&'static Large> {
        let found = self.index.find(disowned.pointer());
        let (large, mut home, body) = damage::examine(self.common, found, disowned, (claim, true), call)?;
        large.set_stage(Stage::Freed);
        self.count(place_of(large.block()), -1);
        *home = self.supply.vacate(body);
        Some(large)
    }

    /// Checks a block, and resizes it if that takes no copying. `make_space` is asked when the system refuses
    /// so many bytes, and answers whether to try again.
    pub fn resize(
        &self,
        disowned: &mut Disowned,
        claim: Claim,
        size: usize,
        call: Call,
        make_space: impl FnOnce(usize) -> bool,
    ) -> Resized {
        let found = self.index.find(disowned.pointer());
        let Some((large, mut home, mut body)) = damage::examine(self.common, found, disowned, (claim, false), call)
        else {
            return Resized::Refused;
        };
        let old = large.block();
        let (gain, may_move) = (size.saturating_sub(old.size), claim.align.is_none_or(|align| align <= page_size()));
        let stays_large = size >= old.size || size > LARGEST_SMALL / 2;
        let mut attempt = || stays_large.then(|| stretch(&self.supply, large, &mut body, size, may_move))?;
        let address = attempt().or_else(|| {
            // A copy needs more address space still, so it is now that the heap should give some up.
            (gain != 0 && may_move && Mapping::new(gain).is_none() && make_space(gain)).then(attempt)?
        });
        *home = Home::Live(body.lend(large.block().address));
        self.count(place_of(large.block()), 1);
        self.count(place_of(old), -1);
        address.map_or(Resized::MustMove(old.size), Resized::To)
    }

    /// Unmaps the room to grow of every live block that is not being resized or freed.
    pub fn shed_room(&self) {
        // No fork must copy a block's lock while it is held here, since the block is another thread's.
        let _no_fork = self.supply.lists.lock();
        for large in self.index.every().filter(|large| large.is_live()) {
            if let Some(Home::Live(body)) = large.home.try_lock().as_deref_mut() {
                body.shed_room(|left| self.index.shorten(large, left.len()));
            }
        }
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
