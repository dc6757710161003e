//! References to metadata that threads can change and follow without a lock.

use core::alloc::Layout;
use core::marker::PhantomData;
use core::ptr;

use crate::sys::atomic::{AcqRel, Acquire, AtomicPtr, Release};
use crate::sys::meta::{self, Zeroable};

/// An atomic `Option<&'static T>`.
#[repr(transparent)]
pub struct Link<T: 'static>(AtomicPtr<T>, PhantomData<&'static T>);

// SAFETY: zero is the null pointer, which is `None`.
unsafe impl<T> Zeroable for Link<T> {}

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
    pub fn replace(&self, old: Option<&T>, new: &'static T) -> bool {
        let old = old.map_or(ptr::null(), ptr::from_ref).cast_mut();
        self.0.compare_exchange(old, ptr::from_ref(new).cast_mut(), AcqRel, Acquire).is_ok()
    }

    /// Follows the link, first making a zero target if there is none. The loser of a race wastes its own.
    pub fn get_or_zeroed(&self) -> Option<&'static T>
    where
        T: Zeroable,
    {
        if self.get().is_none() {
            self.replace(None, meta::zeroed()?);
        }
        self.get()
    }
}

/// A slice that is made on demand, and until then takes one word. It is stored after its length.
pub struct Array<T: 'static>(AtomicPtr<usize>, PhantomData<&'static [T]>);

impl<T> Default for Array<T> {
    fn default() -> Self {
        Self(AtomicPtr::new(ptr::null_mut()), PhantomData)
    }
}

impl<T: Zeroable> Array<T> {
    /// The elements: none until [`Self::make`].
    #[inline(always)]
    pub fn get(&self) -> &'static [T] {
        let head = self.0.load(Acquire);
        if head.is_null() {
            return &[];
        }
        // SAFETY: `make` stored a length followed by that many valid elements.
        unsafe { core::slice::from_raw_parts(head.add(1).cast(), *head) }
    }

    /// The elements, first making `len` zero ones if there are none. The loser of a race wastes its own.
    pub fn make(&self, len: usize) -> Option<&'static [T]> {
        const { assert!(align_of::<T>() <= align_of::<usize>()) };
        if self.0.load(Acquire).is_null() {
            let (layout, _) = Layout::new::<usize>().extend(Layout::array::<T>(len).ok()?).ok()?;
            let head = meta::allocate(layout)?.cast::<usize>().as_ptr();
            // SAFETY: the memory is new, and starts with room for the length.
            unsafe { head.write(len) };
            let _ = self.0.compare_exchange(ptr::null_mut(), head, AcqRel, Acquire);
        }
        Some(self.get())
    }
}
