//! Allocating, freeing and resizing as the front end does, with each answer held against the model.

use std::vec::Vec;

use super::memory::{form_of, slot_around};
use super::{Live, Model, Waiting};
use crate::heap::request::{Claim, Request, Resized};
use crate::heap::small::class::Class;
use crate::options::Key;

/// No system has room for this many bytes.
const HOPELESS: usize = 1 << 56;

/// What a call asks for.
#[derive(Clone, Copy, Debug)]
pub struct Wish {
    pub size: usize,
    pub align: usize,
    pub zeroed: bool,
    /// The size of the block whose place it takes.
    pub replacing: Option<usize>,
}

impl Wish {
    pub fn new(size: usize) -> Self {
        Self { size, align: 16, zeroed: false, replacing: None }
    }

    fn request(self) -> Request {
        let request = Request::new(self.size).aligned(self.align).zeroed(self.zeroed);
        self.replacing.map_or(request, |old_size| request.replacing(old_size))
    }
}

impl Model {
    /// Whether the live blocks and `more` bytes are over the limit. A small block counts as its slot.
    fn passes_limit(&self, more: usize) -> bool {
        let cost = |block: &Live| slot_around(self.heap, block.address).map_or(block.size, |slot| slot.len());
        self.allocator.hooks.limit.is_set()
            && more.saturating_add(self.live.iter().map(cost).sum()) > self.allocator.options().get(Key::Limit)
    }

    fn may_refuse(&self, bytes: usize) -> bool {
        self.failing || bytes >= HOPELESS || self.passes_limit(bytes)
    }

    /// Allocates and fills a block, which becomes the newest.
    pub(super) fn allocate(&mut self, wish: Wish) -> Option<Live> {
        let (heap, request, just_freed) = (self.heap, wish.request(), self.just_freed.take());
        let address = self.thread().allocate(request);
        self.review_reports();
        let Some(address) = address else {
            let cost = heap.common.classes.of(request.padded()).map_or(wish.size, Class::slot_size);
            assert!(self.may_refuse(cost), "{wish:?} was refused");
            return None;
        };
        self.blocks_made += 1;
        let fill = (self.blocks_made % 255) as u8 + 1;
        let cell = self.thread().owner.as_ref().map_or(0, |owner| core::ptr::from_ref(owner.cell()).addr());
        let owner = self.thread().context.map(|context| (cell, context));
        let block = Live { address, size: wish.size, align: wish.align, fill, tag: 0, owner };
        assert!(address.is_multiple_of(wish.align.max(16)), "{block:x?} is misaligned");
        assert!(self.failing || just_freed != Some(self.home_of(address)), "{block:x?} was freed by the last call");
        assert!(!self.damaged.as_ref().is_some_and(|slot| slot.contains(&address)), "{block:x?} reuses a damaged slot");
        if wish.zeroed || heap.small.find(address).is_none_or(|slot| form_of(heap, slot).wiped) {
            block.check_zero(heap);
        }
        self.enter(block);
        Some(block)
    }

    /// The start of the slot that holds `address`, or for a large block the address itself.
    fn home_of(&self, address: usize) -> usize {
        slot_around(self.heap, address).map_or(address, |slot| slot.start)
    }

    fn enter(&mut self, block: Live) {
        let overlap = self.taken.within(block.extent()).next().map(|(range, _)| range);
        assert!(overlap.is_none(), "{block:x?} overlaps the live {overlap:x?}");
        let overlap = self.waiting.within(block.extent()).next().map(|(range, _)| range);
        assert!(overlap.is_none(), "{block:x?} overlaps {overlap:x?}, which no sweep has let go");
        assert_eq!(self.allocator.size_of(block.address), Some(block.size));
        self.check_owner(block);
        block.write(self.heap);
        self.taken.insert(block.extent(), ());
        self.live.push(block);
        assert!(!self.passes_limit(0), "{block:x?} is over the limit");
    }

    /// Checks that a block's memory has had no other context's block, and notes whose it is.
    fn check_owner(&mut self, block: Live) {
        // Addresses without a context may serve anything once they are unmapped, as a large block's are at any time.
        let liftings = self.heap.small.pool.lock().liftings;
        if core::mem::replace(&mut self.liftings, liftings) != liftings {
            self.owners.0.retain(|_, (_, owner)| owner.is_some());
        }
        let slot = slot_around(self.heap, block.address);
        let mut ground = slot.clone().unwrap_or(block.extent());
        let earlier: Vec<_> = self.owners.within(ground.clone()).map(|(range, &owner)| (range, owner)).collect();
        for (range, owner) in earlier {
            assert_eq!(owner, block.owner, "{block:x?} lies in another context's {range:x?}");
            self.owners.0.remove(&range.start);
            ground = ground.start.min(range.start)..ground.end.max(range.end);
        }
        if block.owner.is_some() || slot.is_some() {
            self.owners.insert(ground, block.owner);
        }
    }

    /// Checks a block and takes it out of the model, ahead of the call that ends it.
    pub(super) fn withdraw(&mut self, index: usize) -> Live {
        let block = self.live.remove(index);
        block.check(self.heap, block.size);
        self.taken.0.remove(&block.address);
        block
    }

    /// Frees a withdrawn block, keeping a pointer `kept` bytes into it.
    pub(super) fn free(&mut self, block: Live, claim: Claim, kept: Option<usize>) {
        self.just_freed = Some(self.home_of(block.address));
        self.thread().free(block.address | block.tag, claim);
        assert_eq!(self.allocator.size_of(block.address), None, "{block:x?} outlives its free");
        self.retire(block, kept);
    }

    fn retire(&mut self, block: Live, kept: Option<usize>) {
        if self.allocator.options().is_on(Key::Sweep) {
            let pointer = kept.map(|offset| (block.address + offset) | block.tag);
            self.waiting.insert(block.extent(), Waiting { pointer, condemned: false });
        }
    }

    /// The part of `realloc` that copies nothing, for any pointer.
    pub(super) fn call_resize(&mut self, pointer: usize, claim: Claim, size: usize) -> Resized {
        self.just_freed = None;
        self.thread().resize(pointer, claim, size)
    }

    /// Finishes the `realloc` of a withdrawn block to `size` bytes, given what [`Self::call_resize`] answered.
    pub(super) fn finish_resize(&mut self, old: Live, size: usize, resized: Resized) {
        match resized {
            Resized::To(address) => {
                assert!(address.is_multiple_of(old.align), "{old:x?} lost its alignment at {address:x}");
                Live { address, ..old }.check(self.heap, size);
                if address != old.address {
                    self.retire(old, None);
                }
                self.enter(Live { address, size, tag: if address == old.address { old.tag } else { 0 }, ..old });
            }
            Resized::MustMove(old_size) => {
                assert_eq!(old_size, old.size);
                let index = self.live.len();
                self.restore(old);
                if self.allocate(Wish { align: old.align, replacing: Some(old_size), ..Wish::new(size) }).is_some() {
                    self.withdraw(index);
                    self.free(old, Claim::default(), None);
                }
            }
            Resized::Refused => {
                assert!(self.may_refuse(size), "{old:x?} could not become {size} bytes");
                self.restore(old);
            }
        }
    }

    /// Puts back a withdrawn block, which must be as it was.
    pub(super) fn restore(&mut self, block: Live) {
        block.check(self.heap, block.size);
        self.enter(block);
    }
}
