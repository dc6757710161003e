//! Pointing libc's own symbols at ours.
//!
//! A library that is loaded with `RTLD_DEEPBIND` looks in libc before it looks in the rest of the process, and so does
//! `dlsym` on libc's handle. Either would get a `free` that does not know the process's blocks.
//!
//! A change reaches only what is bound afterwards: lazily, or in a library that is loaded later.
#![allow(unsafe_code)]

use core::ffi::CStr;
use core::sync::atomic::Ordering::Relaxed;

use arrayvec::ArrayVec;

use super::detour::{Detour, is_libc};
use super::loader::each;
use super::patch::repoint;
use super::sealed::Unsealed;
use super::symbols::definition;

/// The functions of libc's heap.
const FAMILY: [&CStr; 30] = [
    c"malloc",
    c"calloc",
    c"realloc",
    c"reallocarray",
    c"free",
    c"free_sized",
    c"free_aligned_sized",
    c"cfree",
    c"aligned_alloc",
    c"memalign",
    c"posix_memalign",
    c"valloc",
    c"pvalloc",
    c"malloc_usable_size",
    c"malloc_trim",
    c"malloc_stats",
    c"malloc_info",
    c"mallopt",
    c"mallinfo",
    c"mallinfo2",
    c"__libc_malloc",
    c"__libc_calloc",
    c"__libc_realloc",
    c"__libc_reallocarray",
    c"__libc_free",
    c"__libc_memalign",
    c"__libc_valloc",
    c"__libc_pvalloc",
    c"__libc_mallopt",
    c"__libc_mallinfo",
];

/// The definition that one of ours hides.
#[derive(Clone, Copy)]
struct Hidden {
    address: usize,
    is_libcs: bool,
}

/// The next definition of `name` after this code's file, or else libc's.
fn hidden(name: &CStr) -> Option<Hidden> {
    let (mut is_after, mut found) = (false, None);
    each(&mut |image| {
        let here = definition(image, name).map(|address| Hidden { address, is_libcs: is_libc(image) });
        found = here.filter(|here| is_after || here.is_libcs).or(found);
        let is_done = is_after && here.is_some();
        is_after |= image.holds_allocator();
        is_done
    });
    found
}

impl Detour {
    /// For one that is exported under its name, the function that it passes calls on to. A static program has none.
    pub fn next(&self) -> Option<usize> {
        Some(self.original()).filter(|&known| known != 0).or_else(|| Some(hidden(self.name)?.address))
    }
}

/// Points libc's allocation functions at ours, where ours serve the process; and those that the `wrappers` stand in front of.
/// The answer is false if the system refused.
///
/// # Safety
/// This code is being loaded. Each wrapper has the contract of libc's function, and passes calls on by [`Detour::next`].
pub unsafe fn take_over_libc(wrappers: &[Detour]) -> bool {
    let (mut ours, mut is_before_libc) = (ArrayVec::<_, { FAMILY.len() + 4 }>::new(), false);
    each(&mut |image| {
        if image.holds_allocator() && definition(image, c"malloc").is_some() {
            ours.extend(FAMILY.into_iter().filter_map(|name| Some((name, definition(image, name)?))));
        }
        is_before_libc = is_libc(image) && !ours.is_empty();
        is_libc(image)
    });
    if !is_before_libc {
        return true;
    }
    // SAFETY: the loader is running this file's constructors.
    if let Some(_unsealed) = unsafe { Unsealed::around(wrappers) } {
        for wrapper in wrappers {
            let Some(next) = hidden(wrapper.name) else { continue };
            wrapper.original.store(next.address, Relaxed);
            // Another library's wrapper would ask libc for the function, and get ours again.
            if next.is_libcs {
                let _ = ours.try_push((wrapper.name, wrapper.to.addr()));
            }
        }
    }
    let mut is_done = false;
    each(&mut |image| {
        // SAFETY: each has the contract of the function that it replaces. Code that exports `malloc` is never unloaded.
        is_done = is_libc(image) && unsafe { repoint(image, ours.iter().copied()) }.is_some();
        is_libc(image)
    });
    is_done
}
