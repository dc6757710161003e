//! Pages that the loader makes read-only once it has relocated a file. The pointers that detours go through lie there.
#![allow(unsafe_code)]

use core::ops::Range;
use core::ptr::with_exposed_provenance_mut;

use rustix::mm::{MprotectFlags, mprotect};
use s2alloc_linux::process::kernel_page;

use super::file::Image;
use super::loader::each;

/// Declares statics that are read-only after the start, so that no heap bug can redirect a call through them.
#[macro_export]
macro_rules! sealed {
    ($($item:item)*) => {$(
        #[unsafe(link_section = ".data.rel.ro")]
        $item
    )*};
}

/// The addresses of those pages in `image`. The loader rounds both ends down.
pub(super) fn pages_of(image: &Image) -> Range<usize> {
    let page = kernel_page();
    image.ranges(libc::PT_GNU_RELRO).next().map_or(0..0, |it| it.start / page * page..it.end / page * page)
}

/// While this lives, some such pages are writable.
pub(crate) struct Unsealed(Range<usize>);

impl Unsealed {
    /// Fails if the system refuses.
    ///
    /// # Safety
    /// The pages are among [`pages_of`] an image that the loader has finished with. No other thread is unsealing them.
    pub unsafe fn new(pages: Range<usize>) -> Option<Self> {
        let access = MprotectFlags::READ | MprotectFlags::WRITE;
        // SAFETY: the pages only gain access.
        let is_open = pages.is_empty()
            || unsafe { mprotect(with_exposed_provenance_mut(pages.start), pages.len(), access) }.is_ok();
        is_open.then(|| Self(pages))
    }

    /// Lets the statics `values` be changed, wherever they lie.
    ///
    /// # Safety
    /// As for [`Self::new`].
    pub unsafe fn around<T>(values: &[T]) -> Option<Self> {
        let (start, end) = (values.as_ptr_range().start.addr(), values.as_ptr_range().end.addr());
        let mut sealed = None;
        each(&mut |image| image.extent().contains(&start).then(|| sealed = Some(pages_of(image))).is_some());
        let (sealed, page) = (sealed?, kernel_page());
        // SAFETY: the caller vouches for the image.
        unsafe { Self::new(sealed.start.max(start / page * page)..sealed.end.min(end.next_multiple_of(page))) }
    }
}

impl Drop for Unsealed {
    fn drop(&mut self) {
        if !self.0.is_empty() {
            // SAFETY: the pages were read-only before.
            let _ = unsafe { mprotect(with_exposed_provenance_mut(self.0.start), self.0.len(), MprotectFlags::READ) };
        }
    }
}
