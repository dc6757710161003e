//! Where a feature keeps its own data on sub-bags and blocks. A table that is never written costs nothing.

use crate::heap::lookup::Location;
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

    /// The entry, from `make` if there is none.
    pub fn get_or_make(&self, number: usize, make: impl FnOnce() -> Option<T>) -> Option<&'static T> {
        follow_or_make(&meta::follow(meta::follow(&self.0)?.get(number / LEAF)?)?[number % LEAF], make)
    }
}

/// The target of `link`, from `make` if there is none. The loser of a race wastes its own.
pub fn follow_or_make<T>(link: &Link<T>, make: impl FnOnce() -> Option<T>) -> Option<&'static T> {
    if link.get().is_none() {
        link.replace(None, Some(meta::place(make()?)?));
    }
    link.get()
}

/// The number of a location's sub-bag or record, its index there, and how many indices that has.
#[inline]
pub fn coordinates(location: Location) -> (usize, usize, usize) {
    match location {
        Location::Slot(slot) => (slot.array().number, slot.index(), slot.array().capacity()),
        Location::Large(large) => (large.number, 0, 1),
    }
}

/// A `T` for each slot and each large block, at first zero.
pub type PerBlock<T> = SideTable<&'static [T]>;

impl<T: Zeroable> PerBlock<T> {
    /// The location's entry, if it has been made.
    #[inline]
    pub fn at(&self, location: Location) -> Option<&'static T> {
        let (number, index, _) = coordinates(location);
        self.get(number)?.get(index)
    }

    /// The location's entry, which is made if need be.
    pub fn make_at(&self, location: Location) -> Option<&'static T> {
        let (number, index, count) = coordinates(location);
        self.get_or_make(number, || Some(meta::zeroed_slice(count)?))?.get(index)
    }
}
