//! Reads a program's file for what would keep a preloaded allocator out of it.
//!
//! This only feeds warnings, so a file that cannot be read or understood has no obstacles.

use std::ffi::{CString, OsStr};
use std::fmt::{self, Display};
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{env, fs};

use object::read::elf::{Dyn, ElfFile64, ProgramHeader};
use object::{Architecture, Endianness, FileKind, Object, ObjectSymbol, ReadCache, elf};
use rustix::fs::Mode;

use crate::library::is_s2alloc;

/// How many scripts the kernel follows to reach an interpreter.
const SCRIPT_DEPTH: usize = 5;
/// How much of a script's first line the kernel reads.
const SHEBANG_BYTES: u64 = 256;

const NATIVE: Architecture = if cfg!(target_arch = "aarch64") { Architecture::Aarch64 } else { Architecture::X86_64 };

/// Functions whose definition in a program shows an allocator, with that allocator's name.
const ALLOCATOR_SYMBOLS: [(&str, &str); 7] = [
    ("je_malloc", "jemalloc"),
    ("_rjem_malloc", "jemalloc"),
    ("mi_malloc", "mimalloc"),
    ("mi_malloc_aligned", "mimalloc"),
    ("tc_malloc", "tcmalloc"),
    ("__asan_init", "AddressSanitizer"),
    ("malloc", "it defines malloc"),
];

/// How the names of other allocators' shared libraries begin. jemalloc's is none of them, since s2alloc serves its functions too.
const ALLOCATOR_LIBRARIES: [&str; 9] = [
    "libmimalloc",
    "libtcmalloc",
    "libtbbmalloc",
    "libsnmalloc",
    "libhardened_malloc",
    "libasan",
    "liblsan",
    "libtsan",
    "libclang_rt.asan",
];

/// A reason why s2alloc may not serve a program. It displays as the rest of a sentence about that program.
#[derive(Debug, PartialEq, Eq)]
pub enum Obstacle {
    /// No loader runs, so nothing is preloaded.
    Static,
    /// It is built for another machine or C library.
    Foreign,
    /// It gains privileges, in the way given.
    Privileged(&'static str),
    /// An allocator is built into it.
    OwnAllocator(&'static str),
    /// It needs another allocator's shared library.
    LinkedAllocator(String),
}

impl Display for Obstacle {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Static => write!(out, "is statically linked, so s2alloc cannot be preloaded; link libs2alloc.a in"),
            Self::Foreign => write!(out, "is built for another architecture or C library, so it cannot load s2alloc"),
            Self::Privileged(how) => {
                write!(out, "{how}: whenever that changes its privileges, it runs without s2alloc")
            }
            Self::OwnAllocator(name) => write!(out, "carries its own allocator ({name}), which s2alloc cannot replace"),
            Self::LinkedAllocator(name) => {
                write!(out, "carries its own allocator ({name}): s2alloc replaces only the standard functions")
            }
        }
    }
}

/// The binary that runs when `program` is started: the one found in `PATH`, or for a script its interpreter.
pub fn executable(program: &OsStr) -> Option<PathBuf> {
    let mut path = search(program)?;
    for _ in 0..SCRIPT_DEPTH {
        match interpreter(&path) {
            Some(next) if next.is_file() => path = next,
            Some(_) => return None,
            None => return Some(path),
        }
    }
    None
}

fn search(program: &OsStr) -> Option<PathBuf> {
    let folders = env::var_os("PATH").unwrap_or_else(|| "/bin:/usr/bin".into());
    which::which_in(program, Some(folders), env::current_dir().unwrap_or_default()).ok()
}

/// What a script's first line names, looking through `env`.
fn interpreter(script: &Path) -> Option<PathBuf> {
    let mut head = Vec::new();
    File::open(script).ok()?.take(SHEBANG_BYTES).read_to_end(&mut head).ok()?;
    let line = head.strip_prefix(b"#!")?.split(|&byte| byte == b'\n').next()?;
    let mut words = line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
    let first = Path::new(OsStr::from_bytes(words.next()?));
    let command = words.find(|word| !word.starts_with(b"-") && !word.contains(&b'='));
    let through_env = command.filter(|_| first.ends_with("env")).and_then(|word| search(OsStr::from_bytes(word)));
    Some(through_env.unwrap_or_else(|| first.into()))
}

/// Everything that stands between s2alloc and the binary at `path`.
pub fn obstacles(path: &Path) -> Vec<Obstacle> {
    privilege(path).map(Obstacle::Privileged).into_iter().chain(in_contents(path)).collect()
}

fn privilege(path: &Path) -> Option<&'static str> {
    let mode = Mode::from_raw_mode(fs::metadata(path).ok()?.mode());
    if mode.contains(Mode::SUID) {
        Some("is setuid")
    } else if mode.contains(Mode::SGID | Mode::XGRP) {
        Some("is setgid")
    } else {
        let path = CString::new(path.as_os_str().as_bytes()).ok()?;
        let size = rustix::fs::getxattr(path.as_c_str(), c"security.capability", &mut [0u8; 0]);
        size.is_ok().then_some("has file capabilities")
    }
}

type Elf<'data> = ElfFile64<'data, Endianness, &'data ReadCache<File>>;

fn in_contents(path: &Path) -> Option<Obstacle> {
    let data = ReadCache::new(File::open(path).ok()?);
    if FileKind::parse(&data).ok()? == FileKind::Elf32 {
        return Some(Obstacle::Foreign);
    }
    let file = Elf::parse(&data).ok()?;
    if file.architecture() != NATIVE {
        return Some(Obstacle::Foreign);
    }
    let defines = |wanted: &str| {
        let mut symbols = file.dynamic_symbols().chain(file.symbols());
        symbols.any(|symbol| symbol.is_definition() && symbol.name() == Ok(wanted))
    };
    let needed = needed_libraries(&file).unwrap_or_default();
    // A program that was linked with s2alloc needs no preloading, and takes the options all the same.
    if defines("s2alloc_version") || needed.iter().any(|name| is_s2alloc(name.as_ref())) {
        return None;
    }
    let mut headers = file.elf_program_headers().iter();
    let Some(loader) = headers.find_map(|header| header.interpreter(file.endian(), &data).ok()?) else {
        return Some(Obstacle::Static);
    };
    if String::from_utf8_lossy(loader).contains("ld-musl") != cfg!(target_env = "musl") {
        return Some(Obstacle::Foreign);
    }
    if file.section_by_name(".go.buildinfo").is_some() {
        return Some(Obstacle::OwnAllocator("Go's runtime"));
    }
    if let Some((_, name)) = ALLOCATOR_SYMBOLS.iter().find(|(symbol, _)| defines(symbol)) {
        return Some(Obstacle::OwnAllocator(name));
    }
    let is_allocator = |name: &String| ALLOCATOR_LIBRARIES.iter().any(|start| name.starts_with(start));
    needed.into_iter().find(is_allocator).map(Obstacle::LinkedAllocator)
}

fn needed_libraries(file: &Elf<'_>) -> Option<Vec<String>> {
    let (endian, sections) = (file.endian(), file.elf_section_table());
    let (entries, names) = sections.dynamic(endian, file.data()).ok()??;
    let names = sections.strings(endian, file.data(), names).ok()?;
    let needed = entries.iter().filter(|entry| entry.d_tag(endian) == elf::DT_NEEDED);
    Some(needed.filter_map(|entry| Some(String::from_utf8_lossy(entry.string(endian, names).ok()?).into())).collect())
}
