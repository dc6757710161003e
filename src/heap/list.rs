//! Doubly linked lists in metadata. The caller holds the lock that guards the list and its members.

use crate::sys::Link;

/// What can be in two lists at once.
pub trait Listed: Sized + 'static {
    /// Its places in them.
    fn links(&self) -> &[Links<Self>; 2];
}

/// A place in a list.
pub struct Links<T: 'static> {
    previous: Link<T>,
    next: Link<T>,
}

impl<T> Default for Links<T> {
    fn default() -> Self {
        Self { previous: Link::new(), next: Link::new() }
    }
}

/// A list through one of the two places that each member has.
pub struct List<T: 'static, const PLACE: usize = 0> {
    first: Link<T>,
    last: Link<T>,
}

impl<T, const PLACE: usize> Default for List<T, PLACE> {
    fn default() -> Self {
        Self { first: Link::new(), last: Link::new() }
    }
}

impl<T: Listed, const PLACE: usize> List<T, PLACE> {
    /// The member at the front.
    pub fn first(&self) -> Option<&'static T> {
        self.first.get()
    }

    /// The member at the back.
    pub fn last(&self) -> Option<&'static T> {
        self.last.get()
    }

    /// The one behind `member`.
    pub fn after(&self, member: &T) -> Option<&'static T> {
        member.links()[PLACE].next.get()
    }

    /// The one in front of `member`.
    pub fn before(&self, member: &T) -> Option<&'static T> {
        member.links()[PLACE].previous.get()
    }

    /// Adds a member that is in no list at this place.
    pub fn push_front(&self, member: &'static T) {
        self.insert(None, member, self.first.get());
    }

    /// Adds a member that is in no list at this place.
    pub fn push_back(&self, member: &'static T) {
        self.insert(self.last.get(), member, None);
    }

    fn insert(&self, previous: Option<&'static T>, member: &'static T, next: Option<&'static T>) {
        self.connect(previous, Some(member));
        self.connect(Some(member), next);
    }

    fn connect(&self, left: Option<&'static T>, right: Option<&'static T>) {
        left.map_or(&self.first, |left| &left.links()[PLACE].next).set(right);
        right.map_or(&self.last, |right| &right.links()[PLACE].previous).set(left);
    }

    /// Takes out a member that is in this list, or in none at this place.
    pub fn remove(&self, member: &'static T) {
        let Links { previous, next } = &member.links()[PLACE];
        if previous.get().is_some() || self.first().is_some_and(|first| core::ptr::eq(first, member)) {
            self.connect(previous.get(), next.get());
            previous.set(None);
            next.set(None);
        }
    }

    /// Takes out the member at the front.
    pub fn pop_front(&self) -> Option<&'static T> {
        self.first().inspect(|first| self.remove(first))
    }
}
