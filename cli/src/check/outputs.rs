//! The files for tools. They are written anew as faults arrive, so that a run that is killed leaves what it had found.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process;

use memchr::memmem;
use serde::Serialize;

use super::coverage::Coverage;
use super::{junit, sarif};
use crate::failure::{Cause, Failure};
use crate::faults::{Verdict, json};
use crate::relay::withdraw_signal;

/// How the run has ended. While it goes on, it has no status and no signal.
#[derive(Default, Serialize)]
pub struct Ending {
    pub status: Option<i32>,
    pub signal: Option<i32>,
    pub missed: bool,
    pub coverage: Coverage,
    /// Why the check has failed, if not for a fault that is listed.
    #[serde(skip)]
    pub trouble: Option<String>,
}

pub struct Output {
    pub file: File,
    pub path: PathBuf,
}

fn cannot_write(path: &Path, error: &io::Error) -> Failure {
    Failure::new(Cause::Setup, format!("cannot write {}: {error}", path.display()))
}

impl Output {
    /// `%p` in the name stands for this process's ID.
    pub fn create(name: &Path) -> Result<Self, Failure> {
        let (mut rest, mut path) = (name.as_os_str().as_bytes(), Vec::new());
        while let Some(at) = memmem::find(rest, b"%p") {
            path.extend(rest[..at].iter().chain(process::id().to_string().as_bytes()));
            rest = &rest[at + "%p".len()..];
        }
        let path = PathBuf::from(OsString::from_vec([&path, rest].concat()));
        Ok(Self { file: File::create(&path).map_err(|error| cannot_write(&path, &error))?, path })
    }

    /// What is no file of its own, such as `/dev/stdout`, takes only the last contents.
    fn replace(&self, contents: impl FnOnce() -> io::Result<Vec<u8>>, is_last: bool) -> io::Result<()> {
        if self.file.metadata()?.is_file() {
            let contents = contents()?;
            self.file.write_all_at(&contents, 0)?;
            self.file.set_len(contents.len() as u64)
        } else if is_last {
            (&self.file).write_all(&contents()?)
        } else {
            Ok(())
        }
    }
}

#[derive(Clone, Copy)]
pub enum Format {
    Json,
    Junit,
    Sarif,
}

pub struct Outputs {
    files: Vec<(Format, Output)>,
    /// The command line that is checked.
    command: String,
}

impl Outputs {
    /// A bad path is better found before a long run than after it.
    pub fn create(names: [(Format, Option<&Path>); 3], command: String) -> Result<Self, Failure> {
        let files =
            names.into_iter().filter_map(|(format, name)| Some(Output::create(name?).map(|output| (format, output))));
        Ok(Self { files: files.collect::<Result<_, _>>()?, command })
    }

    /// Writes each file, and gives the first failure.
    pub fn write(&self, verdict: &Verdict, ending: &Ending, is_last: bool) -> Result<(), Failure> {
        let write = |(format, output): &(Format, Output)| {
            let contents = || {
                let mut bytes = Vec::new();
                match format {
                    Format::Json => json::write(&mut bytes, verdict, ending),
                    Format::Junit => junit::write(&mut bytes, verdict, ending, &self.command),
                    Format::Sarif => sarif::write(&mut bytes, verdict, ending, &self.command),
                }?;
                Ok(bytes)
            };
            output
                .replace(contents, is_last)
                .inspect_err(withdraw_signal)
                .map_err(|error| cannot_write(&output.path, &error))
        };
        self.files.iter().map(write).fold(Ok(()), Result::and)
    }
}
