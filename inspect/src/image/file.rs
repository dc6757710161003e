//! What one loaded file says of itself.
#![allow(unsafe_code)]

use core::ops::Range;
use core::ptr::with_exposed_provenance;

use libc::Elf64_Phdr;
use rustix::fs::{CWD, readlinkat_raw};
use s2alloc_linux::process::{auxiliary, kernel_page};

use crate::os::path::short_path;

/// One loaded file.
pub struct Image<'a> {
    /// What was added to the addresses in the file.
    pub bias: usize,
    /// The loader's name for it, which is empty for the program on glibc.
    pub name: &'a [u8],
    pub(super) headers: &'a [Elf64_Phdr],
}

impl<'a> Image<'a> {
    fn start(&self, header: &Elf64_Phdr) -> usize {
        self.bias.wrapping_add(header.p_vaddr as usize)
    }

    pub(super) fn segment(&self, address: usize) -> Option<&'a Elf64_Phdr> {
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

    /// The bytes of each segment of this type that lies within a readable one.
    fn contents(&self, kind: u32) -> impl Iterator<Item = (&'a Elf64_Phdr, &'a [u8])> {
        self.headers.iter().filter(move |header| header.p_type == kind).filter_map(|header| {
            let (start, len) = (self.start(header), header.p_filesz as usize);
            let around = self.segment(start).filter(|around| around.p_flags & libc::PF_R != 0)?;
            let fits = len <= around.p_filesz as usize - start.wrapping_sub(self.start(around));
            // SAFETY: the loader mapped these bytes readable. It writes to notes never, and to tags only while loading.
            fits.then(|| (header, unsafe { core::slice::from_raw_parts(with_exposed_provenance(start), len) }))
        })
    }

    /// The type and the contents of each note that has this `owner`, whose name ends with a NUL.
    pub fn notes(&self, owner: &[u8]) -> impl Iterator<Item = (usize, &'a [u8])> {
        let all = self.contents(libc::PT_NOTE).flat_map(|(header, mut notes)| {
            let padded = |len: usize| len.next_multiple_of(if header.p_align == 8 { 8 } else { 4 });
            core::iter::from_fn(move || {
                let [name, len, kind] = notes.as_chunks().0.first_chunk()?.map(|it| u32::from_ne_bytes(it) as usize);
                let start = padded(12 + name);
                let note = (notes.get(12..12 + name)?, kind, notes.get(start..start + len)?);
                notes = notes.get(padded(start + len)..).unwrap_or(&[]);
                Some(note)
            })
        });
        all.filter(move |note| note.0 == owner).map(|(_, kind, contents)| (kind, contents))
    }

    /// The linker's build ID.
    pub fn build_id(&self) -> Option<&'a [u8]> {
        const NT_GNU_BUILD_ID: usize = 3;
        self.notes(b"GNU\0").find(|&(kind, id)| kind == NT_GNU_BUILD_ID && !id.is_empty()).map(|(_, id)| id)
    }

    /// The addresses of each segment of this type.
    pub(super) fn ranges(&self, kind: u32) -> impl Iterator<Item = Range<usize>> {
        let headers = self.headers.iter().filter(move |header| header.p_type == kind);
        headers.map(|header| self.start(header)..self.start(header).wrapping_add(header.p_memsz as usize))
    }

    /// The pages of its code, as the file numbers them, and where in the file those start.
    pub fn code(&self) -> (Range<usize>, usize) {
        let is_code = |header: &&Elf64_Phdr| header.p_type == libc::PT_LOAD && header.p_flags & libc::PF_X != 0;
        let Some(header) = self.headers.iter().find(is_code) else { return (0..0, 0) };
        let (start, page) = (header.p_vaddr as usize, kernel_page());
        let end = start.saturating_add(header.p_memsz as usize).next_multiple_of(page);
        (start / page * page..end, header.p_offset as usize / page * page)
    }

    /// The addresses from its first segment to its last.
    pub fn extent(&self) -> Range<usize> {
        self.ranges(libc::PT_LOAD).reduce(|first, last| first.start..last.end).unwrap_or_default()
    }

    /// The address that a tag in the dynamic section gives. The loader makes those absolute, unless the section is read-only.
    pub(super) fn table(&self, tag: u64) -> Option<usize> {
        self.tag(tag).and_then(|at| [at, at.wrapping_add(self.bias)].into_iter().find(|&at| self.holds(at)))
    }

    /// The value of a tag in the dynamic section.
    pub(super) fn tag(&self, wanted: u64) -> Option<usize> {
        let mut tags = self.contents(libc::PT_DYNAMIC).flat_map(|(_, bytes)| bytes.as_chunks().0.as_chunks().0);
        tags.find(|&&[tag, _]| u64::from_ne_bytes(tag) == wanted).map(|&[_, value]| usize::from_ne_bytes(value))
    }

    /// Whether this is the program, or a library that was linked with `-z nodelete`.
    pub fn is_never_unloaded(&self) -> bool {
        const DT_FLAGS_1: u64 = 0x6fff_fffb;
        const DF_1_NODELETE: usize = 8;
        self.is_program() || self.tag(DT_FLAGS_1).is_some_and(|flags| flags & DF_1_NODELETE != 0)
    }

    /// Puts the kernel's path for the file in `room`, and tells its length. Unlike the loader's name, it does not
    /// depend on the working directory.
    pub fn mapped_path(&self, room: &mut [u8]) -> Option<usize> {
        let page = kernel_page();
        // A link is named by the exact bounds of a mapping, and a segment may have been split or joined to another.
        self.headers.iter().filter(|header| header.p_type == libc::PT_LOAD).find_map(|header| {
            let start = self.start(header);
            let end = start.checked_add(header.p_filesz as usize)?.checked_next_multiple_of(page)?;
            let mut link = [0; 64];
            let link = short_path(&mut link, format_args!("/proc/self/map_files/{:x}-{end:x}", start / page * page))?;
            readlinkat_raw(CWD, link, &mut *room).ok()
        })
    }

    /// Whether this is the program, not a library.
    pub fn is_program(&self) -> bool {
        self.name.is_empty() || self.headers.as_ptr().addr() == auxiliary(libc::AT_PHDR)
    }

    /// Whether this is the dynamic loader.
    pub fn is_loader(&self) -> bool {
        // The kernel names none if the loader was the command.
        let is_named_so =
            || self.name.rsplit(|&byte| byte == b'/').next().is_some_and(|it| it.starts_with(b"ld-linux"));
        cfg!(target_env = "gnu") && (self.bias != 0 && self.bias == auxiliary(libc::AT_BASE) || is_named_so())
    }

    /// Whether `address` lies in a part of the file.
    pub fn holds(&self, address: usize) -> bool {
        self.segment(address).is_some()
    }

    /// Whether this code is part of the image.
    pub fn holds_allocator(&self) -> bool {
        self.holds(Self::holds_allocator as fn(&Self) -> bool as usize)
    }
}
