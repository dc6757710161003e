//! Changing what a loaded file exports, and what it has been bound to. No page is ever both writable and executable.
#![allow(unsafe_code)]

use core::ffi::{CStr, c_char};
use core::ptr::{with_exposed_provenance, with_exposed_provenance_mut};
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use libc::{Elf64_Rela, Elf64_Sym};
use rustix::mm::{MprotectFlags, mprotect};
use s2alloc_linux::process::kernel_page;

use super::file::Image;
use super::sealed::{self, Unsealed};
use super::symbols::{DT_STRTAB, DT_SYMTAB, entries};

const STT_FUNC: u8 = 2;
const DT_PLTRELSZ: u64 = 2;
const DT_RELA: u64 = 7;
const DT_RELASZ: u64 = 8;
const DT_STRSZ: u64 = 10;
const DT_JMPREL: u64 = 23;
const DT_RELACOUNT: u64 = 0x6fff_fff9;
/// The relocations that store a symbol's address: in data, in the GOT, and for the PLT.
const ADDRESS_RELOCATIONS: [u32; 3] = if cfg!(target_arch = "x86_64") { [1, 6, 7] } else { [257, 1025, 1026] };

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
    let Some((first, last)) = places().min().zip(places().max()) else { return Some(()) };
    let start = first / kernel_page() * kernel_page();
    let end = last + size_of::<Elf64_Sym>();
    // On some systems the table is in the segment of code. Its own pages then lose the right to run, which they never use.
    let flags = image.segment(last)?.p_flags;
    if flags & libc::PF_X != 0 && end.next_multiple_of(kernel_page()) > end_of_tables(image) {
        return None;
    }
    // SAFETY: the pages hold no code, and stay readable. An entry's value is an aligned word, and either value names a fit
    // function.
    unsafe {
        let protect = |access| mprotect(with_exposed_provenance_mut(start), end - start, access).ok();
        let is_constant = flags & libc::PF_W == 0;
        protect(MprotectFlags::READ | MprotectFlags::WRITE)?;
        for (place, to) in changes() {
            AtomicU64::from_ptr(&raw mut (*place).st_value).store(to.wrapping_sub(image.bias) as u64, Relaxed);
            // The loader would call the value of an indirect function, and bind to its answer.
            if (*place).st_info & 0xf != STT_FUNC {
                (*place).st_info = (*place).st_info & 0xf0 | STT_FUNC;
            }
        }
        if is_constant {
            protect(MprotectFlags::READ);
        }
    }
    Some(())
}

/// Where the loader's tables end. Every linker puts them side by side after the file's headers, and the code after them.
fn end_of_tables(image: &Image) -> usize {
    let first = image.table(DT_SYMTAB).and_then(|symbols| image.segment(symbols));
    let end = |(start, bytes)| {
        let start =
            image.table(start).filter(|&at| image.segment(at).zip(first).is_some_and(|(a, b)| core::ptr::eq(a, b)));
        Some(start? + image.tag(bytes)?)
    };
    [(DT_STRTAB, DT_STRSZ), (DT_RELA, DT_RELASZ), (DT_JMPREL, DT_PLTRELSZ)]
        .into_iter()
        .filter_map(end)
        .max()
        .unwrap_or(0)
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

/// Replaces each address that the loader has stored in `image`, that `is_replaced`, and whose symbol has a `target`.
///
/// # Safety
/// Each target has the contract of the function that it replaces. The loader has finished with the image, and no other
/// thread is changing it.
pub(super) unsafe fn rebind(
    image: &Image,
    is_replaced: impl Fn(usize) -> bool,
    target: impl Fn(&CStr) -> Option<usize>,
) -> bool {
    let Some((symbols, names)) = image.table(DT_SYMTAB).zip(image.table(DT_STRTAB)) else { return true };
    let (sealed, mut unsealed) = (sealed::pages_of(image), None);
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
            if !is_replaced(place.read_volatile()) {
                continue;
            }
            let symbol = with_exposed_provenance::<Elf64_Sym>(symbols).add(symbol).read();
            CStr::from_ptr(with_exposed_provenance::<c_char>(names).add(symbol.st_name as usize))
        };
        let Some(to) = target(name) else { continue };
        if sealed.contains(&place.addr()) && unsealed.is_none() {
            // SAFETY: the caller vouches for the image.
            unsealed = unsafe { Unsealed::new(sealed.clone()) };
            if unsealed.is_none() {
                return false;
            }
        }
        // SAFETY: the word is writable now, and the caller vouches for its new value.
        unsafe { place.write_volatile(to) };
    }
    true
}
