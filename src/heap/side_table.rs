//! Where the heap's owner keeps its own data on sub-bags and blocks. A table that is never written costs nothing.

use super::lookup::Location;
use crate::sys::Link;
use crate::sys::meta::{self, Zeroable};

const LEAF: usize = 1 << 12;
/// A number stands for a page at least, and mostly for many, so this many leaves serve terabytes.
const LEAVES: usize = 1 << 15;

/// A `T` for any sub-bag or large record, by its number. It is read without a lock.
pub struct SideTable<T: 'static>(Link<[Link<[Link<T>; LEAF]>; LEAVES]>);

impl<T> Default for SideTable<T> {
    fn default() -> Self {
        Self(Link::new())
    }
}

impl<T> SideTable<T> {
    /// The entry, if it has been made.
    #[inline(always)]
    pub fn get(&self, number: usize) -> Option<&'static T> {
        self.0.get()?.get(number / LEAF)?.get()?[number % LEAF].get()
    }

    /// The entry, from `make` if there is none. The loser of a race wastes its own.
    pub fn get_or_make(&self, number: usize, make: impl FnOnce() -> Option<T>) -> Option<&'static T> {
        let link = &meta::follow(meta::follow(&self.0)?.get(number / LEAF)?)?[number % LEAF];
        if link.get().is_none() {
            link.replace(None, meta::place(make()?)?);
        }
        link.get()
    }
}

/// A `T` for each slot and each large block, at first zero.
pub type PerBlock<T> = SideTable<&'static [T]>;

impl<T: Zeroable> PerBlock<T> {
    /// The location's entry, if it has been made.
    #[inline]
    pub fn at(&self, location: Location) -> Option<&'static T> {
        let (number, index, _) = location.coordinates();
        self.get(number)?.get(index)
    }

    /// The location's entry, which is made if need be.
    pub fn make_at(&self, location: Location) -> Option<&'static T> {
        let (number, index, count) = location.coordinates();
        self.get_or_make(number, || Some(meta::zeroed_slice(count)?))?.get(index)
    }
}
