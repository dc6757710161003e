//! References to metadata that threads can change and follow without a lock.
#![allow(unsafe_code)]

use core::marker::PhantomData;
use core::ptr;

use crate::sys::atomic::{AcqRel, Acquire, AtomicPtr, Release};

/// An atomic `Option<&'static T>`.
#[repr(transparent)]
pub struct Link<T: 'static>(AtomicPtr<T>, PhantomData<&'static T>);

impl<T> Default for Link<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> Link<T> {
    /// A link to nothing.
    pub const fn new() -> Self {
        Self(AtomicPtr::new(ptr::null_mut()), PhantomData)
    }

    /// Follows the link.
    #[inline(always)]
    pub fn get(&self) -> Option<&'static T> {
        // SAFETY: only null and `&'static T` are ever stored.
        unsafe { self.0.load(Acquire).as_ref() }
    }

    /// Whether the link leads to `target`. It is not followed.
    #[inline(always)]
    pub fn is(&self, target: Option<&T>) -> bool {
        ptr::eq(self.0.load(Acquire), target.map_or(ptr::null(), ptr::from_ref))
    }

    /// Changes the link.
    #[inline(always)]
    pub fn set(&self, target: Option<&'static T>) {
        self.0.store(target.map_or(ptr::null(), ptr::from_ref).cast_mut(), Release);
    }

    /// Changes the link if it still leads to `old`, and answers whether it did.
    pub fn replace(&self, old: Option<&T>, new: Option<&'static T>) -> bool {
        let [old, new] = [old, new].map(|target| target.map_or(ptr::null(), ptr::from_ref).cast_mut());
        self.0.compare_exchange(old, new, AcqRel, Acquire).is_ok()
    }
}
