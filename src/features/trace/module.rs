//! The files that code was loaded from. A record outlives its file, so that old stacks keep their names.

use core::ffi::CStr;
use core::ops::Range;

use s2alloc_inspect::image::{self, Image};
use s2alloc_inspect::{LiveCode, identity};

use super::budget::ByteBudget;
use crate::report::Edition;
use crate::sys::atomic::{AtomicUsize, Relaxed};
use crate::sys::{Link, meta, mix};

/// Longer paths are cut. This much is taken from the stack.
const LONGEST_PATH: usize = 1024;

/// How the names of libc and its like begin.
const SYSTEM: [&str; 10] = [
    "libc.",
    "libc-",
    "ld-linux",
    "ld-musl",
    "linux-vdso",
    "libpthread",
    "libstdc++",
    "libc++",
    "libgcc_s",
    "libs2alloc.",
];

/// One file, at one address.
pub struct Module {
    /// Where the file is.
    pub path: &'static [u8],
    /// Which of the files that have had that path it is.
    pub edition: Edition,
    /// What was added to the addresses in the file.
    pub bias: usize,
    /// Whether it came with the program. Any other may give way to another file at the same address.
    pub is_permanent: bool,
    /// Whether it is `libs2alloc.so`.
    pub is_allocator: bool,
    /// Whether it is libc or its like.
    pub is_system: bool,
    /// The addresses and the lengths of its path and its build ID, for a reader in another process.
    pub outside_view: [usize; 4],
    /// Whether it is the program.
    pub is_program: bool,
    /// Where its code lies: see [`Image::code`].
    pub code: (Range<usize>, usize),
    /// How many were seen before it.
    pub number: usize,
    identity: u64,
    older: Link<Module>,
}

/// Tells a file from the others that have been, or will be, where it is.
fn identity(image: &Image) -> u64 {
    let (words, rest) = image.name.as_chunks();
    let name = words.iter().map(|&word| usize::from_ne_bytes(word)).chain(rest.iter().map(|&byte| byte.into()));
    let build = image.build_id().and_then(<[u8]>::first_chunk).map_or(0, |&word| usize::from_ne_bytes(word));
    name.chain([image.bias, image.unwind_index().unwrap_or(0), build]).fold(0, mix)
}

/// Notes what tells `image` from a later build. `room` is scratch.
fn edition(image: &Image, path: &[u8], room: &mut [u8], may_ask: bool) -> Option<Edition> {
    if let Some(id) = image.build_id() {
        return Some(Edition::BuildId(meta::fill(id.len(), |index| id[index])?));
    }
    may_ask.then_some(())?;
    // The kernel's path for a file that has been replaced leads nowhere, whereas the loader's leads to its successor.
    let len = image.mapped_path(room).or_else(|| {
        room.get_mut(..path.len())?.copy_from_slice(path);
        Some(path.len())
    })?;
    *room.get_mut(len)? = 0;
    let status = rustix::fs::stat(CStr::from_bytes_until_nul(room).ok()?).ok()?;
    Some(Edition::Stamp { size: status.st_size as u64, modified: (status.st_mtime, status.st_mtime_nsec as i64) })
}

impl Module {
    /// Whether `code` is still this module's.
    pub fn still_holds(&self, code: LiveCode) -> bool {
        code.with_image(|image| Some(identity(image))) == Some(self.identity)
    }
}

/// Every module that has been seen.
pub struct Modules {
    newest: Link<Module>,
    count: AtomicUsize,
    budget: ByteBudget,
    /// Whether the kernel may be asked about a module.
    may_ask: bool,
}

impl Modules {
    /// None yet, and none that is to be asked about.
    pub fn none() -> Self {
        Self { newest: Link::new(), count: AtomicUsize::new(0), budget: ByteBudget::new(2 << 20), may_ask: false }
    }

    /// The modules that are loaded now, which are taken to be permanent.
    pub fn at_start(may_ask: bool) -> Self {
        let modules = Self { may_ask, ..Self::none() };
        image::each(&mut |image| modules.add(image, true).is_none());
        modules
    }

    /// Every one so far.
    pub fn all(&self) -> impl Iterator<Item = &'static Module> {
        core::iter::successors(self.newest.get(), |module| module.older.get())
    }

    /// The record of `image`, which is made if there is none. A race may make two, which is harmless.
    pub fn of(&self, image: &Image) -> Option<&'static Module> {
        let wanted = identity(image);
        self.all().find(|module| module.identity == wanted).or_else(|| self.add(image, false))
    }

    #[inline(never)]
    fn add(&self, image: &Image, is_permanent: bool) -> Option<&'static Module> {
        let mut room = [0; LONGEST_PATH];
        let mapped = if image.name.starts_with(b"/") || !self.may_ask { None } else { image.mapped_path(&mut room) };
        let parts: [&[u8]; 3] = if let Some(len) = mapped {
            [room.get(..len)?, b"", b""]
        } else if image.is_program() {
            [identity::binary(), b"", b""]
        } else if self.may_ask && !image.name.starts_with(b"/") && image.name.contains(&b'/') {
            [image::working_directory(&mut room).unwrap_or(b"."), b"/", image.name]
        } else {
            [image.name, b"", b""]
        };
        let len = parts.iter().map(|part| part.len()).sum();
        self.budget.spend(size_of::<Module>() + len + image.build_id().map_or(0, <[u8]>::len))?;
        let (mut bytes, file) = (parts.iter().copied().flatten().copied(), identity::file_name(image.name));
        let path = &*meta::fill(len, |_| bytes.next().unwrap_or(0))?;
        let edition = edition(image, path, &mut room, self.may_ask).unwrap_or(Edition::Unknown);
        let id = if let Edition::BuildId(id) = edition { id } else { &[] };
        let module = &*meta::place(Module {
            path,
            edition,
            is_system: !image.is_program() && SYSTEM.iter().any(|start| file.starts_with(start.as_bytes())),
            outside_view: [path.as_ptr().addr(), path.len(), id.as_ptr().addr(), id.len()],
            bias: image.bias,
            is_permanent,
            is_allocator: image.holds_allocator() && file.starts_with(b"libs2alloc."),
            identity: identity(image),
            is_program: image.is_program(),
            code: image.code(),
            number: self.count.fetch_add(1, Relaxed),
            older: Link::new(),
        })?;
        loop {
            module.older.set(self.newest.get());
            if self.newest.replace(module.older.get(), Some(module)) {
                return Some(module);
            }
        }
    }
}
