//! The flags that link s2alloc.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::Path;

use object::{Architecture, Object, ReadCache};

use super::clang::Jobs;
use crate::failure::{Cause, Failure};
use crate::library::{self, SONAME};

/// Flags for either side of the user's.
#[derive(Default)]
pub struct Flags {
    /// The library comes first, so that its `malloc` and `new` do.
    pub first: Vec<OsString>,
    /// Its folder is searched last, so that it hides none of the user's libraries.
    pub last: Vec<OsString>,
}

fn for_linker<const N: usize>(words: [&dyn AsRef<OsStr>; N]) -> Vec<OsString> {
    words.into_iter().flat_map(|word| ["-Xlinker".into(), word.as_ref().into()]).collect()
}

fn failure(message: String) -> Failure {
    Failure::new(Cause::Setup, message)
}

/// s2alloc goes wherever the C library does, which leaves out `-c`, `-r` and `-nostdlib`.
pub fn flags(jobs: &Jobs) -> Result<Flags, Failure> {
    if !jobs.have("-lc") {
        return Ok(Flags::default());
    }
    let library = library::find()?;
    check_machine(&library, &jobs.target)?;
    if !jobs.have("-dynamic-linker") && !jobs.have("-shared") {
        let archive = library.with_file_name("libs2alloc.a");
        if !archive.is_file() {
            return Err(failure(format!("a static link needs {}, which is missing", archive.display())));
        }
        return Ok(Flags { first: for_linker([&"--undefined=malloc", &archive, &"-lpthread"]), last: Vec::new() });
    }
    let first = for_linker([&"--push-state", &"--no-as-needed", &library, &"--pop-state"]);
    let folder = library.parent().unwrap_or(&library);
    if is_searched_anyway(folder) {
        return Ok(Flags { first, last: Vec::new() });
    }
    if folder.as_os_str().as_bytes().contains(&b':') {
        return Err(failure(format!("a program's run path cannot hold the colon in {}", folder.display())));
    }
    give_soname(&library)?;
    Ok(Flags { first, last: for_linker([&"-rpath", &folder]) })
}

fn is_searched_anyway(folder: &Path) -> bool {
    let is_multiarch = folder.as_os_str().as_bytes().ends_with(b"-linux-gnu");
    let folder = folder.parent().filter(|_| is_multiarch).unwrap_or(folder);
    ["/lib", "/lib64", "/usr/lib", "/usr/lib64"].map(Path::new).contains(&folder)
}

/// Cargo does not give the library the name by which programs ask for it.
fn give_soname(library: &Path) -> Result<(), Failure> {
    let link = library.with_file_name(SONAME);
    if link.exists() {
        return Ok(());
    }
    match symlink(library.file_name().unwrap_or_default(), &link) {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => {
            Err(failure(format!("programs will look for {}, which cannot be made: {error}", link.display())))
        }
        _ => Ok(()),
    }
}

fn check_machine(library: &Path, target: &str) -> Result<(), Failure> {
    let file = File::open(library).map_err(|error| failure(format!("cannot read {}: {error}", library.display())))?;
    let found = object::File::parse(&ReadCache::new(file)).map(|file| file.architecture());
    match (found, target.split('-').next()) {
        (Ok(Architecture::X86_64), Some("x86_64" | "amd64")) => Ok(()),
        (Ok(Architecture::Aarch64), Some("aarch64" | "arm64")) => Ok(()),
        _ => Err(failure(format!(
            "{} is not a library for {target}: s2alloc builds for x86-64 and AArch64, and S2ALLOC_LIBRARY chooses one",
            library.display()
        ))),
    }
}
