//! The program and its libraries, as they are loaded.
//!
//! An image is lent only while it cannot be unloaded: under the loader's lock, or for code that this thread is running.

use core::ffi::{CStr, c_char, c_int, c_void};
use core::ptr::with_exposed_provenance;
use core::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use libc::{Elf64_Ehdr, Elf64_Phdr};
use linux_raw_sys::general::__NR_getcwd;
use rustix::fs::{CWD, readlinkat_raw};
use s2alloc_linux::process::{auxiliary, thread_pointer};
use s2alloc_linux::syscall::syscall;

/// glibc's `_dl_find_object`, which takes no lock, or zero.
static FIND_OBJECT: AtomicUsize = AtomicUsize::new(0);
/// The threads that are in `dl_iterate_phdr` on our behalf, and so may hold the loader's lock.
static LISTING: AtomicUsize = AtomicUsize::new(0);
/// Whether one of them did when this process was forked, in which case the lock is held for ever.
static LOADER_STUCK: AtomicBool = AtomicBool::new(false);
/// The thread that is forking, or zero. The holder of the loader's lock may be waiting for it, or be gone.
static FORKER: AtomicUsize = AtomicUsize::new(0);

/// One loaded file.
pub struct Image<'a> {
    /// What was added to the addresses in the file.
    pub bias: usize,
    /// The loader's name for it, which is empty for the program on glibc.
    pub name: &'a [u8],
    headers: &'a [Elf64_Phdr],
}

impl<'a> Image<'a> {
    fn start(&self, header: &Elf64_Phdr) -> usize {
        self.bias.wrapping_add(header.p_vaddr as usize)
    }

    fn segment(&self, address: usize) -> Option<&'a Elf64_Phdr> {
        let mut loaded = self.headers.iter().filter(|header| header.p_type == libc::PT_LOAD);
        loaded.find(|header| address.wrapping_sub(self.start(header)) < header.p_filesz as usize)
    }

    /// The start and the bytes of the segment that holds `address`, if that is read-only.
    pub(crate) fn constant_segment(&self, address: usize) -> Option<(usize, &'a [u8])> {
        let segment = self.segment(address).filter(|it| it.p_flags & (libc::PF_R | libc::PF_W) == libc::PF_R)?;
        let (start, len) = (self.start(segment), segment.p_filesz as usize);
        // SAFETY: the loader mapped the segment readable, and nothing writes to it.
        Some((start, unsafe { core::slice::from_raw_parts(with_exposed_provenance(start), len) }))
    }

    /// The address of `.eh_frame_hdr`.
    pub fn unwind_index(&self) -> Option<usize> {
        self.headers.iter().find(|header| header.p_type == libc::PT_GNU_EH_FRAME).map(|header| self.start(header))
    }

    /// Whether this is the program, not a library.
    pub fn is_program(&self) -> bool {
        self.name.is_empty() || self.headers.as_ptr().addr() == auxiliary(libc::AT_PHDR)
    }

    /// Whether this is the dynamic loader.
    pub fn is_loader(&self) -> bool {
        cfg!(target_env = "gnu") && self.bias != 0 && self.bias == auxiliary(libc::AT_BASE)
    }

    /// Whether this code is part of the image.
    pub fn holds_allocator(&self) -> bool {
        self.segment(freeze as fn() as usize).is_some()
    }
}

/// Whether this code is part of the program, as far as can be told without asking the loader.
pub(crate) fn program_holds_allocator() -> bool {
    let (first, count) = (auxiliary(libc::AT_PHDR), auxiliary(libc::AT_PHNUM));
    if first == 0 {
        return false;
    }
    // SAFETY: the program's headers are there, for as long as the process lasts.
    let headers: &[Elf64_Phdr] = unsafe { core::slice::from_raw_parts(with_exposed_provenance(first), count) };
    let own = headers.iter().find(|header| header.p_type == libc::PT_PHDR);
    Image { bias: own.map_or(0, |own| first.wrapping_sub(own.p_vaddr as usize)), name: &[], headers }.holds_allocator()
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
    #[cfg(all(target_env = "gnu", not(target_feature = "crt-static")))]
    {
        // SAFETY: the version is a constant C string.
        let version = core::str::from_utf8(unsafe { text(libc::gnu_get_libc_version()) }).unwrap_or("");
        // A `dlsym` that fails allocates, so it is not tried where it would.
        if version.split('.').map(|part| part.parse().unwrap_or(0)).ge([2u32, 35]) && auxiliary(libc::AT_BASE) != 0 {
            // SAFETY: the name is a C string.
            let found = unsafe { libc::dlsym(libc::RTLD_DEFAULT, c"_dl_find_object".as_ptr()) };
            FIND_OBJECT.store(found.expose_provenance(), SeqCst);
        }
    }
}

/// Lends `visit` each image until it answers true. This takes the loader's lock, and lends none
/// where that might never end.
pub fn each(mut visit: &mut dyn FnMut(&Image) -> bool) {
    unsafe extern "C" fn relay(info: *mut libc::dl_phdr_info, _: usize, visit: *mut c_void) -> c_int {
        // SAFETY: the loader describes an image that it keeps loaded, and passes on our own pointer.
        unsafe {
            let info = &*info;
            if info.dlpi_phdr.is_null() {
                return 0;
            }
            let headers = core::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into());
            let image = Image { bias: info.dlpi_addr as usize, name: text(info.dlpi_name), headers };
            (*visit.cast::<&mut dyn FnMut(&Image) -> bool>())(&image).into()
        }
    }
    if !LOADER_STUCK.load(SeqCst) && FORKER.load(SeqCst) != thread_pointer() {
        LISTING.fetch_add(1, SeqCst);
        // SAFETY: `relay` takes this pointer, which outlives the call.
        unsafe { libc::dl_iterate_phdr(Some(relay), (&raw mut visit).cast()) };
        LISTING.fetch_sub(1, SeqCst);
    }
}

/// Keeps this thread away from the loader's lock until [`thaw`]: other fork handlers may allocate.
pub fn freeze() {
    FORKER.store(thread_pointer(), SeqCst);
}

/// Undoes [`freeze`], after a fork.
pub fn thaw(in_child: bool) {
    if in_child && LISTING.load(SeqCst) != 0 {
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

/// The path of the program, in `room` if `/proc` tells it.
pub fn program_path(room: &mut [u8]) -> &[u8] {
    match readlinkat_raw(CWD, c"/proc/self/exe", &mut *room) {
        Ok(len) => room.get(..len).unwrap_or(&[]),
        // SAFETY: `AT_EXECFN` is null or lasts as long as the process.
        Err(_) => unsafe { text(with_exposed_provenance(auxiliary(libc::AT_EXECFN))) },
    }
}

/// The working directory, in `room`.
pub fn working_directory(room: &mut [u8]) -> Option<&[u8]> {
    // SAFETY: the kernel writes within `room`.
    let len = unsafe { syscall(__NR_getcwd, [room.as_mut_ptr() as usize, room.len()]) }.ok()?;
    room.get(..len.checked_sub(1)?)
}
