//! A raw pointer that checks its block's ID at each access.
#![allow(unsafe_code)]

use core::fmt;
use core::ptr::{NonNull, with_exposed_provenance_mut};

use crate::front;

/// A pointer into a block of s2alloc's heap that notices when the block has been freed, even after
/// its memory has been reused, but for a chance of 1 in 65,535.
///
/// It owns nothing and is `Copy`, like the raw pointers that it replaces in FFI handles and unsafe
/// data structures. A failed check is reported, and ends the process whatever `on_error` says, since
/// there is no value to go on with. A pointer to anything but a live block is kept unchecked, as
/// every pointer is unless [`HARDENED`](crate::HARDENED).
///
/// ```
/// # #[global_allocator]
/// # static ALLOC: s2alloc::S2Alloc = s2alloc::S2Alloc::new();
/// # fn main() {
/// let handle = s2alloc::Checked::new(Box::leak(Box::new(7)).into());
/// // SAFETY: nothing else refers to the box.
/// unsafe {
///     *handle.as_mut() += 1;
///     assert_eq!(*Box::from_raw(handle.as_ptr()), 8);
/// }
/// // Any access through `handle` would now be reported.
/// # }
/// ```
#[repr(transparent)]
pub struct Checked<T>(NonNull<T>);

impl<T> Checked<T> {
    /// Tags `pointer`, which may point anywhere within its block.
    #[must_use]
    pub fn new(pointer: NonNull<T>) -> Self {
        Self::from_raw(with_exposed_provenance_mut(front::tag(pointer.as_ptr().expose_provenance())))
            .unwrap_or(Self(pointer))
    }

    /// The tagged pointer, to give to foreign code. It cannot be dereferenced as it is.
    #[must_use]
    pub fn into_raw(self) -> *mut T {
        self.0.as_ptr()
    }

    /// Takes back what [`Self::into_raw`] or C's `s2alloc_tag` gave, unless it is null.
    #[must_use]
    pub fn from_raw(tagged: *mut T) -> Option<Self> {
        NonNull::new(tagged).map(Self)
    }

    /// Checks that the block is still live, and answers with the plain pointer.
    #[inline]
    #[must_use]
    pub fn as_ptr(self) -> *mut T {
        with_exposed_provenance_mut(front::check_or_abort(self.0.addr().get()))
    }

    /// Checks that the block is still live, and borrows the value.
    ///
    /// # Safety
    /// As for [`NonNull::as_ref`]. The check is a safety net, and covers only the moment of the call.
    #[inline]
    #[must_use]
    pub unsafe fn as_ref<'a>(self) -> &'a T {
        // SAFETY: the caller's promise.
        unsafe { &*self.as_ptr() }
    }

    /// Checks that the block is still live, and borrows the value mutably.
    ///
    /// # Safety
    /// As for [`NonNull::as_mut`]. The check is a safety net, and covers only the moment of the call.
    #[inline]
    #[must_use]
    pub unsafe fn as_mut<'a>(self) -> &'a mut T {
        // SAFETY: the caller's promise.
        unsafe { &mut *self.as_ptr() }
    }
}

impl<T> Clone for Checked<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Checked<T> {}

impl<T> PartialEq for Checked<T> {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl<T> Eq for Checked<T> {}

impl<T> fmt::Debug for Checked<T> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_tuple("Checked").field(&self.0).finish()
    }
}
