//! Takes `--s2alloc=` out of a command line and its response files.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::response;
use crate::failure::{Cause, Failure};

const FLAG: &[u8] = b"--s2alloc";

/// The passes to run.
#[derive(Clone, Copy)]
pub struct Passes {
    pub paths: bool,
    pub uses: bool,
}

impl Passes {
    /// Reads what follows [`FLAG`].
    fn parse(rest: &[u8]) -> Option<Self> {
        let mut passes = Self { paths: false, uses: false };
        for name in rest.strip_prefix(b"=")?.split(|&byte| byte == b',') {
            match name.trim_ascii() {
                b"paths" => passes.paths = true,
                b"uses" => passes.uses = true,
                _ => return None,
            }
        }
        Some(passes)
    }
}

/// A command line, of which all but the passes is for clang.
pub struct Arguments {
    pub passes: Passes,
    /// Up to any `--`.
    pub options: Vec<OsString>,
    /// From there on.
    pub inputs: Vec<OsString>,
}

impl Arguments {
    pub fn read(mut words: Vec<OsString>) -> Result<Self, Failure> {
        let inputs = words.split_off(words.iter().position(|word| word == "--").unwrap_or(words.len()));
        let mut reader = Reader { passes: Passes { paths: true, uses: true }, open: Vec::new() };
        let options = reader.sift(&words)?;
        Ok(Self { passes: reader.passes, options, inputs })
    }

    pub fn all(&self) -> impl Iterator<Item = &OsString> {
        self.options.iter().chain(&self.inputs)
    }
}

struct Reader {
    passes: Passes,
    /// The response files that are being read.
    open: Vec<PathBuf>,
}

impl Reader {
    /// The words without ours, of which the last counts.
    fn sift(&mut self, words: &[OsString]) -> Result<Vec<OsString>, Failure> {
        let mut kept = Vec::new();
        for word in words {
            if let Some(rest) = word.as_bytes().strip_prefix(FLAG) {
                self.passes = Passes::parse(rest).ok_or_else(|| {
                    let choices = "--s2alloc=paths, --s2alloc=uses or --s2alloc=paths,uses";
                    Failure::new(Cause::Usage, format!("cannot understand {}: give {choices}", word.display()))
                })?;
            } else if let Some(file) = word.as_bytes().strip_prefix(b"@") {
                kept.push(self.replacement(OsStr::from_bytes(file).as_ref())?.unwrap_or_else(|| word.clone()));
            } else {
                kept.push(word.clone());
            }
        }
        Ok(kept)
    }

    /// The argument to give in place of a response file, if that will not do as it is.
    fn replacement(&mut self, file: &Path) -> Result<Option<OsString>, Failure> {
        // clang has its own words for a file that includes itself or cannot be read.
        if self.open.iter().any(|open| open == file) {
            return Ok(None);
        }
        let Ok(contents) = fs::read(file) else { return Ok(None) };
        let words = response::split(&contents);
        self.open.push(file.into());
        let kept = self.sift(&words)?;
        self.open.pop();
        // A pipe cannot be read again.
        if kept == words && file.is_file() {
            return Ok(None);
        }
        response::in_memory(&kept).map(Some).map_err(|error| {
            Failure::new(Cause::Setup, format!("cannot pass on the response file {}: {error}", file.display()))
        })
    }
}
