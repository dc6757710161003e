//! Doubly linked lists of sub-bags. The caller holds the lock that guards the list and its members.

use super::sub_bag::SubBag;
use crate::sys::Link;

/// A sub-bag's place in a list.
#[derive(Default)]
pub struct Links {
    previous: Link<SubBag>,
    next: Link<SubBag>,
}

/// A list through one of the two places that each sub-bag has.
#[derive(Default)]
pub struct List<const PLACE: usize = 0> {
    first: Link<SubBag>,
    last: Link<SubBag>,
}

impl<const PLACE: usize> List<PLACE> {
    /// The sub-bag at the front.
    pub fn first(&self) -> Option<&'static SubBag> {
        self.first.get()
    }

    /// Adds a sub-bag that is in no list at this place.
    pub fn push_front(&self, sub_bag: &'static SubBag) {
        self.insert(None, sub_bag, self.first.get());
    }

    /// Adds a sub-bag that is in no list at this place.
    pub fn push_back(&self, sub_bag: &'static SubBag) {
        self.insert(self.last.get(), sub_bag, None);
    }

    fn insert(&self, previous: Option<&'static SubBag>, sub_bag: &'static SubBag, next: Option<&'static SubBag>) {
        self.connect(previous, Some(sub_bag));
        self.connect(Some(sub_bag), next);
    }

    fn connect(&self, left: Option<&'static SubBag>, right: Option<&'static SubBag>) {
        left.map_or(&self.first, |left| &left.links[PLACE].next).set(right);
        right.map_or(&self.last, |right| &right.links[PLACE].previous).set(left);
    }

    /// Takes out a sub-bag that is in this list, or in none at this place.
    pub fn remove(&self, sub_bag: &'static SubBag) {
        let Links { previous, next } = &sub_bag.links[PLACE];
        if previous.get().is_some() || self.first().is_some_and(|first| core::ptr::eq(first, sub_bag)) {
            self.connect(previous.get(), next.get());
            previous.set(None);
            next.set(None);
        }
    }

    /// Takes out the sub-bag at the front.
    pub fn pop_front(&self) -> Option<&'static SubBag> {
        self.first().inspect(|first| self.remove(first))
    }
}
