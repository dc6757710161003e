//! Turns an address in a module into functions, files and lines, for s2alloc's command and its feature `symbols`. It may change
//! in any release.
//!
//! ```
//! use s2alloc_symbols::{Place, Symbols};
//!
//! let place = Place { module: "/no/such/program".into(), edition: None, offset: 0x1234 };
//! let frames = Symbols::new(Vec::new()).frames(&place);
//! assert_eq!(frames[0].to_string(), "/no/such/program+0x1234");
//! ```
#![forbid(unsafe_code)]
#![allow(missing_docs, reason = "only s2alloc uses it")]

mod files;
mod frame;
pub mod print;
pub mod profile;
pub mod text;

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use files::{Finder, Module};
pub use files::{edition, with_object};
pub use frame::Frame;
use text::is_hex;

/// How the symbol of a function's copy for `bounds=on` ends.
const TWIN: &str = ".bounds";

/// An address in a program or a library.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Place {
    pub module: PathBuf,
    /// The module's build ID, or what stands in for it. A program with s2alloc 0.1.0 built in tells none.
    pub edition: Option<String>,
    pub offset: u64,
}

/// A place in this process. Its program can still be read after an upgrade has replaced the file.
pub fn own_place(path: &[u8], ran: String, offset: u64) -> Place {
    let (path, program) = (Path::new(OsStr::from_bytes(path)), Path::new("/proc/self/exe"));
    let is_what_ran = |file: &&Path| edition(file).as_ref() == Some(&ran);
    let module = [path, program].into_iter().find(is_what_ran).unwrap_or(path).into();
    Place { module, edition: Some(ran).filter(|ran| is_hex(ran)), offset }
}

/// Leaves out the allocator's frames, and all of the standard library's but the one that the program called.
pub fn from_the_call(frames: &[Frame]) -> &[Frame] {
    let inner = frames.iter().take_while(|frame| frame.is_allocator() || frame.is_standard()).count();
    let allocator = frames[..inner].iter().rposition(Frame::is_allocator).map_or(0, |last| last + 1);
    &frames[if inner == frames.len() { allocator } else { inner.saturating_sub(1).max(allocator) }..]
}

/// Leaves out the frames that start a program or a thread.
pub fn up_to_main(frames: &[Frame]) -> &[Frame] {
    let main = frames.iter().rposition(|frame| frame.function.as_deref() == Some("main")).map(|main| main + 1);
    let below = frames.iter().position(Frame::is_below_main);
    &frames[..main.into_iter().chain(below).min().unwrap_or(frames.len())]
}

/// Reads each module's debug information once.
pub struct Symbols {
    finder: Finder,
    /// By path and edition; `None` for one that could not be opened.
    modules: BTreeMap<(PathBuf, Option<String>), Option<Module>>,
}

impl Symbols {
    /// Debug files are also looked for anywhere under `folders`.
    pub fn new(folders: Vec<PathBuf>) -> Self {
        Self { finder: Finder::new(folders), modules: BTreeMap::new() }
    }

    /// The modules that gave no names because another file has taken their place.
    pub fn changed(&self) -> impl Iterator<Item = &Path> {
        let unread = self.modules.iter().filter(|(_, loader)| loader.is_none()).map(|(key, _)| key);
        let changed = unread.filter(|(path, ran)| ran.is_some() && edition(path).is_some_and(|now| Some(now) != *ran));
        changed.map(|(path, _)| path.as_path()).collect::<BTreeSet<_>>().into_iter()
    }

    /// Whether debug information was found for a build ID.
    pub fn has_lines(&self, id: &str) -> bool {
        let mut modules = self.modules.iter().filter(|((_, edition), _)| edition.as_deref() == Some(id));
        modules.any(|(_, module)| module.as_ref().is_some_and(|module| module.has_lines))
    }

    /// The frames at all of a stack's places.
    pub fn stack(&mut self, places: &[Place]) -> Vec<Frame> {
        places.iter().flat_map(|place| self.frames(place)).collect()
    }

    /// The frames at `place`, innermost first. There is at least one.
    pub fn frames(&mut self, place: &Place) -> Vec<Frame> {
        let offset = place.offset;
        let build_id = place.edition.clone().filter(|edition| is_hex(edition));
        let bare = Frame { module: place.module.display().to_string(), offset, build_id, ..Frame::default() };
        let entry = self.modules.entry((place.module.clone(), place.edition.clone()));
        let Some(Module { loader, .. }) =
            entry.or_insert_with(|| self.finder.open(&place.module, place.edition.as_deref()))
        else {
            return vec![bare];
        };
        let mut frames = Vec::new();
        // addr2line adds one to the address.
        if let Ok(mut found) = loader.find_frames(offset.min(u64::MAX - 1)) {
            while let Ok(Some(addr2line::Frame { function, location, .. })) = found.next() {
                frames.push(Frame {
                    symbols: function.iter().filter_map(|name| Some(name.raw_name().ok()?.into_owned())).collect(),
                    function: function.and_then(|name| Some(name.demangle().ok()?.into_owned())),
                    file: location.as_ref().and_then(|at| at.file).map(String::from),
                    line: location.and_then(|at| at.line),
                    ..bare.clone()
                });
            }
        }
        let mut outermost = frames.pop().unwrap_or(bare);
        if let Some(symbol) = loader.find_symbol(offset).map(|name| name.trim_end_matches(TWIN)) {
            outermost.function.get_or_insert_with(|| addr2line::demangle_auto(symbol.into(), None).into_owned());
            outermost.symbols.insert(0, symbol.into());
        }
        frames.push(outermost);
        frames
    }
}
