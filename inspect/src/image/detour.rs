//! Sending the process's calls of a function to another, from the start on. A function that is left alone costs nothing.
//!
//! Two things change: the definition's entry in its symbol table, for whatever is bound later, and each address that the
//! loader has filled in already. Calls within the file that has the definition stay as they are.

use core::ffi::{CStr, c_char};
use core::ops::Range;
use core::ptr::{with_exposed_provenance, with_exposed_provenance_mut};
use core::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use libc::{Elf64_Rela, Elf64_Sym};
use rustix::mm::{MprotectFlags, mprotect};
use s2alloc_linux::process::{has_one_thread, kernel_page};

use super::file::Image;
use super::loader::{each, has_glibc, program_has_loader};
use super::symbols::{DT_STRTAB, DT_SYMTAB, definition, entries};

const STT_FUNC: u8 = 2;
const DT_PLTRELSZ: u64 = 2;
const DT_RELA: u64 = 7;
const DT_RELASZ: u64 = 8;
const DT_JMPREL: u64 = 23;
const DT_RELACOUNT: u64 = 0x6fff_fff9;
/// The relocations that store a symbol's address: in data, in the GOT, and for the PLT.
const ADDRESS_RELOCATIONS: [u32; 3] = if cfg!(target_arch = "x86_64") { [1, 6, 7] } else { [257, 1025, 1026] };

/// A function of libc's, and ours to stand in front of it.
pub struct Detour {
    name: &'static CStr,
    to: *const (),
    original: AtomicUsize,
}

// SAFETY: the pointer is only ever a number.
unsafe impl Sync for Detour {}

impl Detour {
    /// One that is not in force yet.
    pub const fn new(name: &'static CStr, to: *const ()) -> Self {
        Self { name, to, original: AtomicUsize::new(0) }
    }

    /// The address of libc's function. It is not zero by the time that ours is called.
    #[inline(always)]
    pub fn original(&self) -> usize {
        self.original.load(Relaxed)
    }
}

pub(super) fn is_libc(image: &Image) -> bool {
    definition(image, c"gnu_get_libc_version").is_some()
}

/// Lends `work` libc, if this code comes before it for good and no other thread can be loading a library.
///
/// libc allocates for a new thread, so where this code serves `malloc` there is none yet while the heap starts.
fn with_libc(mut work: impl FnMut(&Image) -> bool) -> bool {
    let (mut may, mut outcome) = (false, false);
    if has_glibc([2, 0]) && program_has_loader() {
        each(&mut |image| {
            if image.holds_allocator() {
                may = definition(image, c"malloc").is_some() || image.is_program() && has_one_thread();
            }
            outcome = may && is_libc(image) && work(image);
            is_libc(image)
        });
    }
    outcome
}

/// Puts `detours` in force, and answers whether all are. One whose function another library has replaced is left out.
///
/// # Safety
/// Each keeps the contract of libc's function. The heap is starting.
pub unsafe fn detour_libc(detours: &[Detour]) -> bool {
    // `dlsym` picks among the versions of an indirect function. It takes a lock that comes before that of `each`.
    let mut libc = 0..0;
    with_libc(|image| {
        libc = image.extent();
        true
    });
    for detour in detours.iter().filter(|_| !libc.is_empty()) {
        // SAFETY: the name is a C string.
        let next = unsafe { libc::dlsym(libc::RTLD_NEXT, detour.name.as_ptr()) }.expose_provenance();
        detour.original.store(if libc.contains(&next) { next } else { 0 }, Relaxed);
    }
    let usable = || detours.iter().filter(|detour| detour.original() != 0);
    let named = |name: &CStr| usable().find(|detour| detour.name == name);
    with_libc(|owner| {
        // SAFETY: the caller vouches for the functions.
        let mut is_whole = unsafe { repoint(owner, usable().map(|it| (it.name, it.to.addr()))) }.is_some();
        each(&mut |image| {
            // SAFETY: likewise.
            is_whole &= unsafe {
                if image.holds_allocator() && !image.is_program() {
                    // Our own calls may have been bound to a stub in the program, which now leads back to us.
                    rebind(image, &(0..usize::MAX), |name| named(name).map(Detour::original))
                } else {
                    image.bias == owner.bias || rebind(image, &libc, |name| named(name).map(|it| it.to.addr()))
                }
            };
            false
        });
        is_whole && usable().count() == detours.len()
    })
}

/// Sends the calls of functions that this library exports, or that a later one does, to others. Answers whether all go there.
///
/// # Safety
/// As for [`detour_libc`].
pub unsafe fn detour_own(targets: &[(&CStr, usize)]) -> bool {
    with_libc(|_| {
        let (mut own, mut is_whole) = (0..0, true);
        each(&mut |image| {
            if image.holds_allocator() && !image.is_program() {
                own = image.extent();
            }
            if !own.is_empty() && targets.iter().any(|(name, _)| definition(image, name).is_some()) {
                // SAFETY: the caller vouches for the functions.
                is_whole &= unsafe { repoint(image, targets.iter().copied()) }.is_some();
            }
            false
        });
        let target = |name: &CStr| targets.iter().find(|target| target.0 == name).map(|target| target.1);
        each(&mut |image| {
            // SAFETY: likewise.
            is_whole &= image.holds_allocator() || unsafe { rebind(image, &own, target) };
            false
        });
        is_whole && !own.is_empty()
    })
}

/// Changes what `image` exports under each name.
///
/// # Safety
/// Each target has the contract of the function that it replaces. If that is an indirect one, there is no other thread.
pub(super) unsafe fn repoint<'a>(
    image: &Image,
    targets: impl Iterator<Item = (&'a CStr, usize)> + Clone,
) -> Option<()> {
    let changes = || {
        let defined = |name| entries(image, name).filter(|entry| entry.is_defined);
        targets.clone().flat_map(move |(name, to)| defined(name).map(move |entry| (entry.place, to)))
    };
    let places = || changes().map(|(place, _)| place.expose_provenance());
    let (start, end) = (places().min()? / kernel_page() * kernel_page(), places().max()? + size_of::<Elf64_Sym>());
    // On some systems the table shares its pages with code, which must stay executable.
    let flags = image.segment(end - 1)?.p_flags;
    let mut access = MprotectFlags::READ;
    access.set(MprotectFlags::WRITE, flags & libc::PF_W != 0);
    access.set(MprotectFlags::EXEC, flags & libc::PF_X != 0);
    // SAFETY: the pages lose no access. An entry's value is an aligned word, and either value names a fit function.
    unsafe {
        mprotect(with_exposed_provenance_mut(start), end - start, access | MprotectFlags::WRITE).ok()?;
        for (place, to) in changes() {
            AtomicU64::from_ptr(&raw mut (*place).st_value).store(to.wrapping_sub(image.bias) as u64, Relaxed);
            // The loader would call the value of an indirect function, and bind to its answer.
            if (*place).st_info & 0xf != STT_FUNC {
                (*place).st_info = (*place).st_info & 0xf0 | STT_FUNC;
            }
        }
        let _ = mprotect(with_exposed_provenance_mut(start), end - start, access);
    }
    Some(())
}

/// The relocations of `image` that may name a symbol.
fn relocations<'a>(image: &'a Image) -> impl Iterator<Item = &'a Elf64_Rela> {
    let table = |start, bytes| match image.table(start).zip(image.tag(bytes)) {
        // SAFETY: the loader has followed this table, which nothing writes to.
        Some((start, bytes)) => unsafe {
            core::slice::from_raw_parts(with_exposed_provenance::<Elf64_Rela>(start), bytes / size_of::<Elf64_Rela>())
        },
        None => &[],
    };
    let relative = image.tag(DT_RELACOUNT).unwrap_or(0);
    table(DT_RELA, DT_RELASZ).iter().skip(relative).chain(table(DT_JMPREL, DT_PLTRELSZ))
}

/// Replaces each address within `bound` that the loader has stored in `image` for a symbol that has a `target`.
///
/// # Safety
/// Each target has the contract of the function that it replaces. The loader has finished with the image.
unsafe fn rebind(image: &Image, bound: &Range<usize>, target: impl Fn(&CStr) -> Option<usize>) -> bool {
    let Some((symbols, names)) = image.table(DT_SYMTAB).zip(image.table(DT_STRTAB)) else { return true };
    let page = kernel_page();
    // The loader rounds both ends down.
    let sealed =
        image.ranges(libc::PT_GNU_RELRO).next().map_or(0..0, |it| it.start / page * page..it.end / page * page);
    let protect = |access| {
        // SAFETY: these pages are read-only once the loader has finished, and stay readable.
        unsafe { mprotect(with_exposed_provenance_mut(sealed.start), sealed.len(), access) }.is_ok()
    };
    let mut is_open = false;
    for relocation in relocations(image) {
        let (kind, symbol) = (relocation.r_info as u32, (relocation.r_info >> 32) as usize);
        let place = image.bias.wrapping_add(relocation.r_offset as usize);
        let is_word = ADDRESS_RELOCATIONS.contains(&kind) && relocation.r_addend == 0 && place.is_multiple_of(8);
        if !is_word || image.segment(place).is_none_or(|segment| segment.p_flags & libc::PF_W == 0) {
            continue;
        }
        let place = with_exposed_provenance_mut::<usize>(place);
        // SAFETY: the loader has written this word, and has read this symbol and its name.
        let name = unsafe {
            if !bound.contains(&place.read_volatile()) {
                continue;
            }
            let symbol = with_exposed_provenance::<Elf64_Sym>(symbols).add(symbol).read();
            CStr::from_ptr(with_exposed_provenance::<c_char>(names).add(symbol.st_name as usize))
        };
        let Some(to) = target(name) else { continue };
        if sealed.contains(&place.addr()) && !is_open {
            is_open = protect(MprotectFlags::READ | MprotectFlags::WRITE);
            if !is_open {
                return false;
            }
        }
        // SAFETY: the word is writable now, and the caller vouches for its new value.
        unsafe { place.write_volatile(to) };
    }
    !is_open || protect(MprotectFlags::READ)
}
