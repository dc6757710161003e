//! A radix tree from addresses to metadata, read without a lock.
//!
//! Address bits above the tree's three levels are ignored, so an answer is only a candidate: the
//! caller checks that it covers the address.

use core::ops::Range;

use crate::sys::{Link, meta};

const BITS: u32 = 12;
type Node<T> = [Link<T>; 1 << BITS];

/// One entry for each granule of `1 << SHIFT` bytes. Nodes are made on demand and never freed.
pub struct AddressMap<T: 'static, const SHIFT: u32>(&'static Node<Node<Node<T>>>);

/// A way into an [`AddressMap`] that skips its first level. Leaves that differ only there share a place, which the one that
/// was noted last has; with granules of 4 KiB those lie 64 GiB apart. So when it gives no answer that fits, ask the map.
pub struct Shortcut<T: 'static, const SHIFT: u32>(&'static Node<Node<T>>);

impl<T, const SHIFT: u32> Clone for Shortcut<T, SHIFT> {
    fn clone(&self) -> Self {
        Self(self.0)
    }
}

impl<T, const SHIFT: u32> Shortcut<T, SHIFT> {
    /// One that leads nowhere yet.
    pub fn new() -> Option<Self> {
        Some(Self(meta::zeroed()?))
    }

    /// A candidate for the entry of the granule that holds `address`.
    #[inline(always)]
    pub fn get(&self, address: usize) -> Option<&'static T> {
        let index = AddressMap::<T, SHIFT>::index;
        self.0[index(address, 1)].get()?[index(address, 0)].get()
    }

    /// Leads to the leaf of `map` that has `address`, if there is one.
    pub fn note(&self, map: &AddressMap<T, SHIFT>, address: usize) {
        let (place, leaf) = (&self.0[AddressMap::<T, SHIFT>::index(address, 1)], map.leaf(address));
        // A place that is right already is not written, so that threads can share its line.
        if leaf.is_some() && !place.is(leaf) {
            place.set(leaf);
        }
    }
}

impl<T, const SHIFT: u32> AddressMap<T, SHIFT> {
    /// The bytes that one entry stands for.
    pub const GRANULE: usize = 1 << SHIFT;

    /// An empty map.
    pub fn new() -> Option<Self> {
        Some(Self(meta::zeroed()?))
    }

    #[inline(always)]
    fn index(address: usize, level: u32) -> usize {
        (address >> (SHIFT + level * BITS)) % (1 << BITS)
    }

    #[inline(always)]
    fn leaf(&self, address: usize) -> Option<&'static Node<T>> {
        self.0[Self::index(address, 2)].get()?[Self::index(address, 1)].get()
    }

    /// The entry for the granule that holds `address`.
    #[inline(always)]
    pub fn get(&self, address: usize) -> Option<&'static T> {
        self.leaf(address)?[Self::index(address, 0)].get()
    }

    /// Gives back the memory of long runs of empty entries. Nobody may be setting any.
    pub fn release_empty(&self) {
        let middles = self.0.iter().filter_map(Link::get);
        middles.flatten().filter_map(Link::get).for_each(|leaf| meta::release_unset(leaf));
    }

    /// Sets the entry of each granule that starts within `range`. Fails if there is no memory for a node.
    #[must_use]
    pub fn set(&self, range: Range<usize>, value: Option<&'static T>) -> Option<()> {
        for address in (range.start.next_multiple_of(Self::GRANULE)..range.end).step_by(Self::GRANULE) {
            let middle = meta::follow(&self.0[Self::index(address, 2)])?;
            meta::follow(&middle[Self::index(address, 1)])?[Self::index(address, 0)].set(value);
        }
        Some(())
    }
}
