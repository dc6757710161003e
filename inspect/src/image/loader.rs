//! Asking the loader for images.
//!
//! An image is lent only while it cannot be unloaded: under the loader's lock, or for code that this thread is running.
#![allow(unsafe_code)]

use core::ffi::{CStr, c_char, c_int, c_void};
use core::ptr::with_exposed_provenance;
use core::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use libc::{Elf64_Ehdr, Elf64_Phdr};
use linux_raw_sys::general::__NR_getcwd;
use s2alloc_linux::process::{auxiliary, has_one_thread, thread_pointer};
use s2alloc_linux::syscall::syscall;

use super::file::Image;

/// glibc's `_dl_find_object`, which takes no lock, or zero.
static FIND_OBJECT: AtomicUsize = AtomicUsize::new(0);
/// The threads that are in `dl_iterate_phdr` on our behalf, and so may hold the loader's lock.
static LISTING: AtomicUsize = AtomicUsize::new(0);
/// Whether one of them did when this process was forked, in which case the lock is held for ever.
static LOADER_STUCK: AtomicBool = AtomicBool::new(false);
/// See [`spare_children`].
static SPARES_CHILDREN: AtomicBool = AtomicBool::new(false);
/// The thread that is forking, or zero. The holder of the loader's lock may be waiting for it, or be gone.
static FORKER: AtomicUsize = AtomicUsize::new(0);

/// The program, as far as can be told without asking the loader.
fn program() -> Option<Image<'static>> {
    let (first, count) = (Some(auxiliary(libc::AT_PHDR)).filter(|&first| first != 0)?, auxiliary(libc::AT_PHNUM));
    // SAFETY: the program's headers are there, for as long as the process lasts.
    let headers: &[Elf64_Phdr] = unsafe { core::slice::from_raw_parts(with_exposed_provenance(first), count) };
    let own = headers.iter().find(|header| header.p_type == libc::PT_PHDR);
    // A static program has no header for its headers. They follow the file's own, at the start of its first segment.
    let start = || headers.iter().find(|header| header.p_type == libc::PT_LOAD && header.p_offset == 0);
    let linked = own.map(|own| own.p_vaddr as usize).or_else(|| Some(start()?.p_vaddr as usize + first % 4096));
    Some(Image { bias: linked.map_or(0, |linked| first.wrapping_sub(linked)), name: &[], headers })
}

/// Whether this code is part of the program.
pub fn program_holds_allocator() -> bool {
    program().is_some_and(|program| program.holds_allocator())
}

/// Whether the dynamic loader started the program, be it for the kernel or as a command.
pub fn program_has_loader() -> bool {
    program().is_some_and(|program| program.headers.iter().any(|header| header.p_type == libc::PT_INTERP))
}

/// # Safety
/// `name` is null, or a C string that lasts for `'a`.
unsafe fn text<'a>(name: *const c_char) -> &'a [u8] {
    // SAFETY: the caller vouches for it.
    if name.is_null() { &[] } else { unsafe { CStr::from_ptr(name) }.to_bytes() }
}

/// Looks for `_dl_find_object`, which spares the loader's lock.
///
/// Linking to it would keep the library from loading before glibc 2.35.
pub fn prepare() {
    // A `dlsym` that fails allocates, so it is not tried where it would.
    if FIND_OBJECT.load(SeqCst) == 0 && has_glibc([2, 35]) && program_has_loader() {
        // SAFETY: the name is a C string.
        let found = unsafe { libc::dlsym(libc::RTLD_DEFAULT, c"_dl_find_object".as_ptr()) };
        FIND_OBJECT.store(found.expose_provenance(), SeqCst);
    }
}

/// Whether libc is a shared glibc of this version or a later one.
pub(super) fn has_glibc(least: [u32; 2]) -> bool {
    !cfg!(target_feature = "crt-static") && glibc_is_at_least(least)
}

/// Whether libc is a glibc of this version or a later one.
pub fn glibc_is_at_least(_least: [u32; 2]) -> bool {
    #[cfg(target_env = "gnu")]
    {
        // SAFETY: the version is a constant C string.
        let version = core::str::from_utf8(unsafe { text(libc::gnu_get_libc_version()) }).unwrap_or("");
        version.split('.').map(|part| part.parse().unwrap_or(0)).ge(_least)
    }
    #[cfg(not(target_env = "gnu"))]
    false
}

/// Lends `visit` each image until it answers true. This takes the loader's lock, and lends none
/// where that might never end.
pub fn each(mut visit: &mut dyn FnMut(&Image) -> bool) {
    unsafe extern "C" fn relay(info: *mut libc::dl_phdr_info, _: usize, visit: *mut c_void) -> c_int {
        // SAFETY: the loader describes an image that it keeps loaded, and passes on our own pointer.
        unsafe {
            let info = &*info;
            let visit = &mut *visit.cast::<&mut dyn FnMut(&Image) -> bool>();
            // A static glibc allocates before it has described the program.
            if info.dlpi_phdr.is_null() {
                return (text(info.dlpi_name).is_empty() && program().is_some_and(|program| visit(&program))).into();
            }
            let headers = core::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into());
            let image = Image { bias: info.dlpi_addr as usize, name: text(info.dlpi_name), headers };
            visit(&image).into()
        }
    }
    if !LOADER_STUCK.load(SeqCst) && FORKER.load(SeqCst) != thread_pointer() {
        LISTING.fetch_add(1, SeqCst);
        // SAFETY: `relay` takes this pointer, which outlives the call.
        unsafe { libc::dl_iterate_phdr(Some(relay), (&raw mut visit).cast()) };
        LISTING.fetch_sub(1, SeqCst);
    }
}

/// Whether this code stays for as long as the process does.
pub(crate) fn is_never_unloaded() -> bool {
    let mut stays = false;
    each(&mut |image| {
        stays |= image.holds_allocator() && image.is_never_unloaded();
        stays
    });
    stays
}

/// Keeps this thread away from the loader's lock until [`thaw`]: other fork handlers may allocate.
pub fn freeze() {
    FORKER.store(thread_pointer(), SeqCst);
}

/// Gives up new stacks in the child of a fork, where taking one might hang. Before glibc 2.35 that needs the loader's
/// lock, which any other thread of the parent may have held, as for a C++ exception.
pub fn spare_children() {
    SPARES_CHILDREN.store(FIND_OBJECT.load(SeqCst) == 0 && has_glibc([2, 0]) && program_has_loader(), SeqCst);
}

/// Undoes [`freeze`], after a fork.
pub fn thaw(in_child: bool) {
    if in_child && (LISTING.load(SeqCst) != 0 || SPARES_CHILDREN.load(SeqCst) && !has_one_thread()) {
        LOADER_STUCK.store(true, SeqCst);
    }
    FORKER.store(0, SeqCst);
}

/// The public head of glibc's `struct link_map`.
#[repr(C)]
struct LinkMap {
    bias: usize,
    name: *const c_char,
}

/// glibc's `struct dl_find_object`.
#[repr(C)]
struct FoundObject {
    flags: u64,
    start: *const Elf64_Ehdr,
    end: usize,
    map: *const LinkMap,
    rest: [usize; 8],
}

/// Lends `read` the image that holds the code at `address`.
///
/// # Safety
/// That image is not unloaded during the call.
pub(crate) unsafe fn containing<R>(address: usize, mut read: impl FnMut(&Image) -> Option<R>) -> Option<R> {
    let find = FIND_OBJECT.load(SeqCst);
    if find == 0 {
        let mut result = None;
        each(&mut |image| image.segment(address).map(|_| result = read(image)).is_some());
        return result;
    }
    // SAFETY: `find` has this type, and fills in `found` if it succeeds. The kernel tells where the
    // program's headers are; a library starts with its file header, which tells where its own are.
    let image = unsafe {
        let find: unsafe extern "C" fn(usize, *mut FoundObject) -> c_int =
            core::mem::transmute(with_exposed_provenance::<()>(find));
        let mut found: FoundObject = core::mem::zeroed();
        if find(address, &mut found) != 0 {
            return None;
        }
        let map = found.map.as_ref()?;
        let name = text(map.name);
        let (first, count) = if name.is_empty() {
            (with_exposed_provenance(auxiliary(libc::AT_PHDR)), auxiliary(libc::AT_PHNUM))
        } else {
            let file = found.start.as_ref().filter(|file| file.e_ident.starts_with(b"\x7fELF"))?;
            let (offset, count) = (file.e_phoff as usize, usize::from(file.e_phnum));
            // Only the first page is sure to be mapped as it lies in the file.
            if !offset.is_multiple_of(8) || offset.saturating_add(count * size_of::<Elf64_Phdr>()) > 4096 {
                return None;
            }
            (found.start.byte_add(offset).cast(), count)
        };
        Image { bias: map.bias, name, headers: core::slice::from_raw_parts(first, count) }
    };
    read(&image)
}

/// The working directory, in `room`.
pub fn working_directory(room: &mut [u8]) -> Option<&[u8]> {
    // SAFETY: the kernel writes within `room`.
    let len = unsafe { syscall(__NR_getcwd, [room.as_mut_ptr() as usize, room.len()]) }.ok()?;
    room.get(..len.checked_sub(1)?)
}
