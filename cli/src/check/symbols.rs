//! Turns an address in a module into functions, files and lines.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use addr2line::Loader;
use object::{Object, ReadCache};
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

/// The modules that have been opened; `None` for one that could not be.
#[derive(Default)]
pub struct Symbols(HashMap<PathBuf, Option<Loader>>);

impl Symbols {
    /// The frames at `place`, innermost first. There is at least one.
    pub fn frames(&mut self, place: &Place) -> Vec<Frame> {
        let offset = place.offset;
        let bare = Frame { function: None, file: None, line: None, module: place.module.display().to_string(), offset };
        let Some(loader) = self.0.entry(place.module.clone()).or_insert_with(|| open(&place.module)) else {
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

/// Opens the module, or the file that its debug information was moved to.
fn open(module: &Path) -> Option<Loader> {
    let file = linked(module, debug_files).unwrap_or_else(|| module.into());
    let shared = linked(&file, |object, folder| {
        let (path, _) = object.gnu_debugaltlink().ok()??;
        Some(vec![folder.join(OsStr::from_bytes(path))])
    });
    Loader::new_with_sup(&file, shared).or_else(|_| Loader::new(module)).ok()
}

type Parsed<'a> = object::File<'a, &'a ReadCache<File>>;

/// The first other file that exists among those that `candidates` finds named in `file`, given its folder.
fn linked(file: &Path, candidates: fn(&Parsed, &Path) -> Option<Vec<PathBuf>>) -> Option<PathBuf> {
    let file = file.canonicalize().ok().filter(|file| file.is_file())?;
    let contents = ReadCache::new(File::open(&file).ok()?);
    let paths = candidates(&Parsed::parse(&contents).ok()?, file.parent()?)?;
    paths.into_iter().find(|path| *path != file && path.is_file())
}

/// Where debuggers look: by build ID, and then by the name in `.gnu_debuglink`.
fn debug_files(object: &Parsed, folder: &Path) -> Option<Vec<PathBuf>> {
    if object.has_debug_symbols() {
        return None;
    }
    let mut paths = Vec::new();
    if let Ok(Some([first, rest @ ..])) = object.build_id() {
        let rest: String = rest.iter().map(|byte| format!("{byte:02x}")).collect();
        paths.push(format!("{DEBUG_ROOT}/.build-id/{first:02x}/{rest}.debug").into());
    }
    if let Ok(Some((name, _))) = object.gnu_debuglink() {
        let installed = Path::new(DEBUG_ROOT).join(folder.strip_prefix("/").ok()?);
        paths.extend([folder, &folder.join(".debug"), &installed].map(|at| at.join(OsStr::from_bytes(name))));
    }
    Some(paths)
}
