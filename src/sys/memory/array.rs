//! A slice of metadata that is made on demand.

use core::alloc::Layout;
use core::marker::PhantomData;
use core::ptr;

use super::meta::{self, Zeroable};
use crate::sys::atomic::{AcqRel, Acquire, AtomicPtr};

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
