//! The process's allocator, once a call has made it.

use super::general::Allocator;
use crate::heap::Heap;
use crate::sys::Link;

pub(super) static CURRENT: Link<Allocator> = Link::new();

/// The allocator, if any call has started it.
#[inline(always)]
pub fn current() -> Option<&'static Allocator> {
    CURRENT.get()
}

/// Its heap.
pub fn heap() -> Option<&'static Heap> {
    current().map(|allocator| allocator.heap)
}
