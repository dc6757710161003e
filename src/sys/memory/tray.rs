//! A slice that is used in order. A cursor in place of an index spares the hot path registers.
#![allow(unsafe_code)]

use core::ops::{Deref, DerefMut};

/// `next` lies within `start..=end`, which bound a slice that this owns.
pub struct Tray<T: 'static> {
    next: *mut T,
    end: *mut T,
    start: *mut T,
}

// SAFETY: it stands for a `&'static mut [T]`.
unsafe impl<T: Send> Send for Tray<T> {}

impl<T> Tray<T> {
    /// A tray whose places have all been used.
    pub fn new(places: &'static mut [T]) -> Self {
        let places = places.as_mut_ptr_range();
        Self { next: places.end, end: places.end, start: places.start }
    }

    /// The next place, if there is one. It counts as used only once it says so.
    #[inline(always)]
    pub fn next(&mut self) -> Option<Next<'_, T>> {
        (self.next < self.end).then_some(Next(self.next, &mut self.next))
    }

    /// How many places have not been used.
    #[inline(always)]
    pub fn left(&self) -> usize {
        (self.end.addr() - self.next.addr()) / size_of::<T>()
    }

    /// Makes the last `count` places unused, or all if there are fewer.
    #[inline(always)]
    pub fn rewind(&mut self, count: usize) {
        self.next = self.end.wrapping_sub(count.min(self.len()));
    }
}

impl<T> Deref for Tray<T> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        // SAFETY: the slice is ours.
        unsafe { core::slice::from_raw_parts(self.start, self.end.offset_from_unsigned(self.start)) }
    }
}

impl<T> DerefMut for Tray<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: the slice is ours.
        unsafe { core::slice::from_raw_parts_mut(self.start, self.len()) }
    }
}

/// A tray's next place, and its cursor.
pub struct Next<'a, T>(*mut T, &'a mut *mut T);

impl<'a, T> Next<'a, T> {
    /// The place.
    #[inline(always)]
    pub fn peek(&self) -> &T {
        // SAFETY: it lies before the end of the slice, which is borrowed.
        unsafe { &*self.0 }
    }

    /// The place, which now counts as used.
    #[inline(always)]
    pub fn advance(self) -> &'a mut T {
        *self.1 = self.0.wrapping_add(1);
        // SAFETY: as in `peek`.
        unsafe { &mut *self.0 }
    }
}
