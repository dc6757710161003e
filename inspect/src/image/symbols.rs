//! Looking up an image's dynamic symbols. Unlike `dlsym`, this never allocates, and tells a definition from a stub.
#![allow(unsafe_code)]

use core::ffi::{CStr, c_char};
use core::ptr::{with_exposed_provenance, with_exposed_provenance_mut};

use libc::Elf64_Sym;

use super::file::Image;
use super::loader::each;

pub(super) const DT_STRTAB: u64 = 5;
pub(super) const DT_SYMTAB: u64 = 6;
const DT_GNU_HASH: u64 = 0x6fff_fef5;

/// One entry of a symbol table.
pub(super) struct Symbol {
    pub place: *mut Elf64_Sym,
    pub address: usize,
    /// If not, it is the stub by which a program without PIE gives an address to a library's function.
    pub is_defined: bool,
}

/// The entries for `name`, one for each version. An image that lacks GNU's hash table has none.
pub(super) fn entries<'a>(image: &'a Image, name: &'a CStr) -> impl Iterator<Item = Symbol> + 'a {
    let tables = image.table(DT_GNU_HASH).zip(image.table(DT_SYMTAB)).zip(image.table(DT_STRTAB));
    tables.into_iter().flat_map(move |((hashes, symbols), names)| {
        // SAFETY: the loader follows this table in the same way.
        let word = move |index: usize| unsafe { with_exposed_provenance::<u32>(hashes).add(index).read() } as usize;
        let hash = name.to_bytes().iter().fold(5381u32, |hash, &byte| hash.wrapping_mul(33).wrapping_add(byte.into()));
        let (count, first_hashed, buckets) = (word(0), word(1), 4 + 2 * word(2));
        let head = (hash as usize).checked_rem(count).map(|bucket| word(buckets + bucket)).filter(|&head| head != 0);
        let next = move |&index: &usize| (word(buckets + count + index - first_hashed) & 1 == 0).then_some(index + 1);
        core::iter::successors(head, next).filter_map(move |index| {
            let place = with_exposed_provenance_mut::<Elf64_Sym>(symbols).wrapping_add(index);
            // SAFETY: the hash table names only entries that exist, and each of those a C string.
            let (symbol, found) = unsafe {
                let symbol = place.read();
                (symbol, CStr::from_ptr(with_exposed_provenance::<c_char>(names).add(symbol.st_name as usize)))
            };
            let address = image.bias.wrapping_add(symbol.st_value as usize);
            (found == name && symbol.st_value != 0).then_some(Symbol {
                place,
                address,
                is_defined: symbol.st_shndx != 0,
            })
        })
    })
}

/// The address of what `image` exports as `name`.
pub fn definition(image: &Image, name: &CStr) -> Option<usize> {
    entries(image, name).find(|entry| entry.is_defined).map(|entry| entry.address)
}

/// Whether a call to `resolved`, which the loader gave for `name`, arrives in this code, if need be through a stub.
pub fn leads_to(name: &CStr, resolved: usize) -> bool {
    let (mut is_stub, mut is_ours) = (false, false);
    each(&mut |image| {
        is_stub |= entries(image, name).any(|entry| !entry.is_defined && entry.address == resolved);
        let arrives = if is_stub { definition(image, name).is_some() } else { image.holds(resolved) };
        is_ours = arrives && image.holds_allocator() && !(is_stub && image.holds(resolved));
        arrives
    });
    is_ours
}
