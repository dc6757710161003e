//! Sending the process's calls of a function to another, from the start on. A function that is left alone costs nothing.
//!
//! Two things change: the definition's entry in its symbol table, for whatever is bound later, and each address that the
//! loader has filled in already. Calls within the file that has the definition stay as they are.
#![allow(unsafe_code)]

use core::ffi::CStr;
use core::ops::Range;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use arrayvec::ArrayVec;
use s2alloc_linux::process::has_one_thread;

use super::file::Image;
use super::loader::{each, has_glibc, program_has_loader};
use super::patch::{rebind, repoint};
use super::sealed::Unsealed;
use super::symbols::definition;

/// A function of libc's, and ours to stand in front of it. Declare each in a [`sealed!`](crate::sealed) static.
pub struct Detour {
    pub(super) name: &'static CStr,
    pub(super) to: *const (),
    pub(super) original: AtomicUsize,
}

// SAFETY: the pointer is only ever a number.
unsafe impl Sync for Detour {}

impl Detour {
    /// One that is not in force yet.
    pub const fn new(name: &'static CStr, to: *const ()) -> Self {
        Self { name, to, original: AtomicUsize::new(0) }
    }

    /// The address of libc's function. It is not zero by the time that a detour in force is called.
    #[inline(always)]
    pub fn original(&self) -> usize {
        self.original.load(Relaxed)
    }
}

pub(super) fn is_libc(image: &Image) -> bool {
    definition(image, c"gnu_get_libc_version").is_some()
}

/// Whether it is libc, or the libpthread that had some of libc's functions before glibc 2.34.
fn is_part_of_libc(image: &Image) -> bool {
    is_libc(image) || definition(image, c"__pthread_get_minstack").is_some()
}

fn libc_has(name: &CStr) -> bool {
    let mut has = false;
    each(&mut |image| {
        has = definition(image, name).is_some() && is_part_of_libc(image);
        has
    });
    has
}

/// Whether this code comes before libc for good, and no other thread can be loading a library.
///
/// libc allocates for a new thread, so where this code serves `malloc` there is none yet while the heap starts.
fn may_detour() -> bool {
    let mut may = false;
    if has_glibc([2, 0]) && program_has_loader() {
        each(&mut |image| {
            may = image.holds_allocator()
                && (definition(image, c"malloc").is_some() || image.is_program() && has_one_thread());
            image.holds_allocator() || is_libc(image)
        });
    }
    may
}

/// Puts `detours` in force, and answers whether all are. One whose function another library has replaced is left out, and
/// one that is in force already is left alone. One for a function that this libc lacks does not count.
///
/// # Safety
/// Each keeps the contract of libc's function. The heap is starting.
pub unsafe fn detour_libc(detours: &[Detour]) -> bool {
    let mut parts = ArrayVec::<Range<usize>, 2>::new();
    if may_detour() {
        each(&mut |image| is_part_of_libc(image) && parts.try_push(image.extent()).is_err());
    }
    let in_libc = |address: usize| parts.iter().any(|part| part.contains(&address));
    // SAFETY: the heap is starting.
    let Some(unsealed) = (!parts.is_empty()).then(|| unsafe { Unsealed::around(detours) }).flatten() else {
        return false;
    };
    let mut is_whole = true;
    // A `dlsym` that fails would allocate, and leave an error for the program to find.
    for detour in detours.iter().filter(|detour| detour.original() == 0 && libc_has(detour.name)) {
        // `dlsym` picks among the versions of an indirect function. It takes a lock that comes before that of `each`.
        // SAFETY: the name is a C string.
        let next = unsafe { libc::dlsym(libc::RTLD_NEXT, detour.name.as_ptr()) }.expose_provenance();
        detour.original.store(if in_libc(next) { next } else { 0 }, Relaxed);
        is_whole &= in_libc(next);
    }
    drop(unsealed);
    let usable = || detours.iter().filter(|detour| detour.original() != 0);
    let named = |name: &CStr| usable().find(|detour| detour.name == name);
    each(&mut |image| {
        // SAFETY: the caller vouches for the functions.
        is_whole &= unsafe {
            if in_libc(image.extent().start) {
                repoint(image, usable().map(|it| (it.name, it.to.addr()))).is_some()
            } else if image.holds_allocator() && !image.is_program() {
                // Our own calls may have been bound to a stub in the program, which now leads back to us.
                rebind(image, |_| true, |name| named(name).map(Detour::original))
            } else {
                rebind(image, in_libc, |name| named(name).map(|it| it.to.addr()))
            }
        };
        false
    });
    is_whole
}

/// Sends the calls of functions that this library exports, or that a later one does, to others. Answers whether all go there.
///
/// # Safety
/// As for [`detour_libc`].
pub unsafe fn detour_own(targets: &[(&CStr, usize)]) -> bool {
    if !may_detour() {
        return false;
    }
    let (mut own, mut is_whole) = (0..0, true);
    each(&mut |image| {
        if image.holds_allocator() && !image.is_program() {
            own = image.extent();
        }
        // SAFETY: the caller vouches for the functions.
        is_whole &= own.is_empty() || unsafe { repoint(image, targets.iter().copied()) }.is_some();
        false
    });
    let target = |name: &CStr| targets.iter().find(|target| target.0 == name).map(|target| target.1);
    each(&mut |image| {
        // SAFETY: likewise.
        is_whole &= image.holds_allocator() || unsafe { rebind(image, |address| own.contains(&address), target) };
        false
    });
    is_whole && !own.is_empty()
}
