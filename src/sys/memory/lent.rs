//! Memory that the program has, and the proof that it has given some back.
#![allow(unsafe_code)]

use core::mem::ManuallyDrop;
use core::ops::Range;

use super::mapping::Mapping;
use super::span::View;

/// The bits of a pointer that hold its address. The rest may hold a tag.
pub const ADDRESS_BITS: u32 = 48;

/// A pointer that the program has passed to `free` or `realloc`: the right to take its block back, once.
pub struct Disowned(usize);

impl Disowned {
    /// # Safety
    /// If `pointer`, without any tag, is the address of a live block, nothing else uses that block or has
    /// another such value for it until this one is dropped.
    #[inline(always)]
    pub unsafe fn new(pointer: usize) -> Self {
        Self(pointer)
    }

    /// The pointer, or 0 once its block has been taken back.
    #[inline(always)]
    pub fn pointer(&self) -> usize {
        self.0
    }

    /// Removes the pointer's tag.
    pub fn untag(&mut self) {
        self.0 %= 1 << ADDRESS_BITS;
    }

    #[inline(always)]
    pub(super) fn spend(&mut self) {
        self.0 = 0;
    }
}

/// A mapping in which the program has a block. It can only lose what the block does not need, and dropping it
/// leaves it mapped.
pub struct Lent {
    mapping: ManuallyDrop<Mapping>,
    block: usize,
    needed: usize,
}

impl Lent {
    /// Lends the program the block at the address `block`, within the first `needed` bytes.
    pub fn new(mapping: Mapping, block: usize, needed: usize) -> Self {
        Self { mapping: ManuallyDrop::new(mapping), block, needed }
    }

    /// Unmaps what is not needed, after `announce` has been told the addresses that will be left.
    pub fn truncate(&mut self, announce: impl FnOnce(Range<usize>)) {
        let range = self.mapping.range();
        if self.needed < range.len() {
            announce(range.start..range.start + self.needed);
            self.mapping.truncate(self.needed);
        }
    }

    /// The mapping, if `disowned` is for its block.
    pub fn take_back(self, disowned: &mut Disowned) -> Result<Mapping, Self> {
        if disowned.pointer() != self.block || !self.mapping.range().contains(&self.block) {
            return Err(self);
        }
        disowned.spend();
        Ok(ManuallyDrop::into_inner(self.mapping))
    }

    /// A range of its bytes, to read beside the program.
    pub fn view(&self, range: Range<usize>) -> Option<View<'_>> {
        Some(self.mapping.pages().span().part(range)?.view())
    }
}
