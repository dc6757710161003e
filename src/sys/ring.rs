//! An array in metadata whose indices wrap, so that it needs no bounds check.

use core::ops::{Index, IndexMut};
use core::ptr::NonNull;

use super::meta;

/// A power-of-two number of values, indexed modulo that number.
pub struct Ring<T> {
    values: NonNull<T>,
    mask: u32,
}

// SAFETY: a ring owns its values.
unsafe impl<T: Send> Send for Ring<T> {}

impl<T: Copy + 'static> Ring<T> {
    /// At least `len` copies of `filler`.
    pub fn new(len: u32, filler: T) -> Option<Self> {
        let len = len.checked_next_power_of_two()?;
        Some(Self { values: NonNull::from(meta::fill(len as usize, |_| filler)?).cast(), mask: len - 1 })
    }

    /// The number of values.
    pub fn capacity(&self) -> u32 {
        self.mask + 1
    }
}

impl<T> Index<u32> for Ring<T> {
    type Output = T;

    #[inline(always)]
    fn index(&self, index: u32) -> &T {
        // SAFETY: the mask keeps the index among the values.
        unsafe { self.values.add((index & self.mask) as usize).as_ref() }
    }
}

impl<T> IndexMut<u32> for Ring<T> {
    #[inline(always)]
    fn index_mut(&mut self, index: u32) -> &mut T {
        // SAFETY: the mask keeps the index among the values.
        unsafe { self.values.add((index & self.mask) as usize).as_mut() }
    }
}
