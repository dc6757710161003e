//! Turns an address in a module into functions, files and lines.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use addr2line::Loader;
use object::{Object, ReadCache};
use s2alloc::internal::Edition;
use serde::Serialize;

use super::logs::Place;

/// Where distributions install debug information.
const DEBUG_ROOT: &str = "/usr/lib/debug";

/// One function on a stack. Functions that were inlined into each other share a module and an offset.
#[derive(Clone, Debug, Serialize)]
pub struct Frame {
    pub function: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
    pub module: String,
    pub offset: u64,
}

impl Frame {
    fn is_in(&self, prefixes: &[&str]) -> bool {
        let name = self.function.as_deref().unwrap_or("").trim_start_matches('<');
        prefixes.iter().any(|prefix| name.starts_with(prefix))
    }

    /// A Rust program's copy of the allocator is in its own module, so only names tell its frames.
    pub fn is_allocator(&self) -> bool {
        self.is_in(&["s2alloc::", "__rustc::", "__rust_alloc", "__rust_dealloc", "__rust_realloc", "__rdl_"])
    }

    /// Whether the frame is in Rust's or C++'s standard library.
    pub fn is_standard(&self) -> bool {
        let folders = ["/library/core/", "/library/alloc/", "/library/std/", "/rust/deps/", "/include/c++/"];
        match &self.file {
            Some(file) => folders.iter().any(|folder| file.contains(folder)),
            None => self.is_in(&["core::", "alloc::", "std::", "operator new", "operator delete"]),
        }
    }

    pub fn is_below_main(&self) -> bool {
        let rust = |name: &str| name.contains("__rust_begin_short_backtrace");
        self.is_in(&["__libc_start_", "start_thread"]) || self.function.as_deref().is_some_and(rust)
    }

    /// The same for the copies that a compiler makes of one line.
    pub fn identity(&self) -> String {
        match (&self.file, self.line) {
            (Some(file), Some(line)) => format!("{file}:{line}"),
            _ => format!("{}+{}", self.module, self.offset),
        }
    }
}

/// The modules that have been opened, by path and edition; `None` for one that could not be.
#[derive(Default)]
pub struct Symbols(BTreeMap<(PathBuf, Option<String>), Option<Loader>>);

impl Symbols {
    /// The modules that gave no names because another file has taken their place.
    pub fn changed(&self) -> impl Iterator<Item = &Path> {
        let unread = self.0.iter().filter(|(_, loader)| loader.is_none()).map(|(key, _)| key);
        let changed = unread.filter(|(path, ran)| ran.is_some() && edition(path).is_some_and(|now| Some(now) != *ran));
        changed.map(|(path, _)| path.as_path()).collect::<BTreeSet<_>>().into_iter()
    }

    /// The frames at `place`, innermost first. There is at least one.
    pub fn frames(&mut self, place: &Place) -> Vec<Frame> {
        let offset = place.offset;
        let bare = Frame { function: None, file: None, line: None, module: place.module.display().to_string(), offset };
        let entry = self.0.entry((place.module.clone(), place.edition.clone()));
        let Some(loader) = entry.or_insert_with(|| open(&place.module, place.edition.as_deref())) else {
            return vec![bare];
        };
        let mut frames = Vec::new();
        if let Ok(mut found) = loader.find_frames(offset) {
            while let Ok(Some(addr2line::Frame { function, location, .. })) = found.next() {
                frames.push(Frame {
                    function: function.and_then(|name| Some(name.demangle().ok()?.into_owned())),
                    file: location.as_ref().and_then(|at| at.file).map(String::from),
                    line: location.and_then(|at| at.line),
                    ..bare.clone()
                });
            }
        }
        let outermost = frames.pop().unwrap_or(bare);
        let symbol = || loader.find_symbol(offset).map(|name| addr2line::demangle_auto(name.into(), None).into_owned());
        frames.push(Frame { function: outermost.function.or_else(symbol), ..outermost });
        frames
    }
}

/// Opens the module that `ran`, or the file that its debug information was moved to. A file from any other build would
/// name the wrong lines.
fn open(module: &Path, ran: Option<&str>) -> Option<Loader> {
    let module = Some(module).filter(|module| ran.is_none() || edition(module).as_deref() == ran);
    let complete = module.filter(|module| with_object(module, |object| Some(object.has_debug_symbols())) == Some(true));
    let file = complete.map(PathBuf::from).or_else(|| installed(ran?)).or_else(|| linked(module?));
    file.and_then(|file| Loader::new_with_sup(&file, supplement(&file)).ok()).or_else(|| Loader::new(module?).ok())
}

fn with_object<R>(path: &Path, read: impl FnOnce(&object::File<&ReadCache<File>>) -> Option<R>) -> Option<R> {
    let contents = ReadCache::new(path.is_file().then(|| File::open(path))?.ok()?);
    read(&object::File::parse(&contents).ok()?)
}

fn build_id(path: &Path) -> Option<String> {
    with_object(path, |object| Some(Edition::BuildId(object.build_id().ok()??).to_string())).filter(|id| !id.is_empty())
}

/// What a process that loaded the file now would say of it.
fn edition(path: &Path) -> Option<String> {
    build_id(path).or_else(|| {
        let status = fs::metadata(path).ok()?;
        let stamp: Edition = Edition::Stamp { size: status.len(), modified: (status.mtime(), status.mtime_nsec()) };
        Some(stamp.to_string())
    })
}

/// The distribution's debug file for a build ID.
fn installed(id: &str) -> Option<PathBuf> {
    let (first, rest) = id.split_at_checked(2).filter(|_| id.bytes().all(|digit| digit.is_ascii_hexdigit()))?;
    let path = PathBuf::from(format!("{DEBUG_ROOT}/.build-id/{first}/{rest}.debug"));
    (build_id(&path)? == id).then_some(path)
}

/// The debug file that `.gnu_debuglink` names, from where debuggers look.
fn linked(module: &Path) -> Option<PathBuf> {
    let module = module.canonicalize().ok()?;
    let (name, checksum) = with_object(&module, |object| {
        let (name, checksum) = object.gnu_debuglink().ok()??;
        Some((OsStr::from_bytes(name).to_owned(), checksum))
    })?;
    let (folder, id) = (module.parent()?, build_id(&module));
    let matches = |path: &PathBuf| match (&id, build_id(path)) {
        (Some(id), Some(other)) => *id == other,
        _ => fs::read(path).is_ok_and(|bytes| crc32fast::hash(&bytes) == checksum),
    };
    let folders = [folder, &folder.join(".debug"), &Path::new(DEBUG_ROOT).join(folder.strip_prefix("/").ok()?)];
    folders.map(|at| at.join(&name)).into_iter().filter(|path| *path != module && path.is_file()).find(matches)
}

/// The file with the debug information that `file` shares with others.
fn supplement(file: &Path) -> Option<PathBuf> {
    let file = file.canonicalize().ok()?;
    with_object(&file, |object| {
        let (name, id) = object.gnu_debugaltlink().ok()??;
        let (path, id) = (file.parent()?.join(OsStr::from_bytes(name)), Edition::BuildId(id).to_string());
        if build_id(&path).as_ref() == Some(&id) { Some(path) } else { installed(&id) }
    })
}
