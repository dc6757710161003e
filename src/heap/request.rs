//! What callers ask of the heap and tell it, and what a resize answers.

use core::alloc::Layout;

use super::small::class::LARGEST_SMALL;
use crate::report::Detail;
use crate::sys::ALIGNMENT;

/// What an allocation asks for.
#[derive(Clone, Copy, Debug)]
pub struct Request {
    /// The bytes in the block.
    pub size: usize,
    /// The size that the block can grow to where it is; `size` at least.
    pub room: usize,
    /// A power of two, 16 at least.
    pub align: usize,
    /// Whether the bytes must be zero.
    pub zeroed: bool,
}

impl Request {
    /// `size` bytes at 16-byte alignment.
    #[inline(always)]
    pub fn new(size: usize) -> Self {
        Self { size, room: size, align: ALIGNMENT, zeroed: false }
    }

    /// At a multiple of `align`, which is rounded up to a power of two.
    #[inline(always)]
    #[must_use]
    pub fn aligned(self, align: usize) -> Self {
        Self { align: align.clamp(ALIGNMENT, 1 << 63).next_power_of_two(), ..self }
    }

    /// Filled with zeros.
    #[inline(always)]
    #[must_use]
    pub fn zeroed(self, zeroed: bool) -> Self {
        Self { zeroed, ..self }
    }

    /// To take the place of a block of `old_size` bytes. One that grows by a small step is likely to
    /// grow again, so it gets room for that, which makes such growth take amortized linear time.
    #[inline(always)]
    #[must_use]
    pub fn replacing(self, old_size: usize) -> Self {
        // A large block's room is only address space, so it gets that more readily.
        let (step, most) =
            if self.size <= LARGEST_SMALL { (old_size / 16, LARGEST_SMALL) } else { (old_size / 2, usize::MAX) };
        let creeps = old_size < self.size && self.size - old_size <= step.max(64) && old_size >= 128;
        Self { room: if creeps { self.size.saturating_mul(2).min(most) } else { self.size }, ..self }
    }

    /// The size of a block whose slot is sure to have a position for this one.
    #[inline(always)]
    pub fn padded(self) -> usize {
        self.room.saturating_add(self.align - ALIGNMENT)
    }
}

/// What the caller says of a block that it frees or resizes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Claim {
    /// Its size.
    pub size: Option<usize>,
    /// Its alignment.
    pub align: Option<usize>,
}

/// What C's `free` and `realloc` say of their block: nothing.
impl From<()> for Claim {
    fn from((): ()) -> Self {
        Self::default()
    }
}

/// What a sized `free` says, once its alignment has been checked: the size.
impl From<usize> for Claim {
    fn from(size: usize) -> Self {
        Self { size: Some(size), align: None }
    }
}

impl From<Layout> for Claim {
    fn from(layout: Layout) -> Self {
        Self { size: Some(layout.size()), align: Some(layout.align()) }
    }
}

impl Claim {
    /// How the claim is wrong for a block of `size` bytes at `address`, if it is.
    pub fn mismatch(self, address: usize, size: usize) -> Option<Detail> {
        let wrong_size = self.size.filter(|&claimed| claimed != size).map(Detail::ClaimedSize);
        wrong_size.or(self.align.filter(|&align| !address.is_multiple_of(align.max(1))).map(Detail::ClaimedAlignment))
    }
}

/// What came of resizing a block without copying it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resized {
    /// It has the new size, at this address.
    To(usize),
    /// It is sound and has this size, and must be copied.
    MustMove(usize),
    /// There is no such block, or no memory for it.
    Refused,
}
