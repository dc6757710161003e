//! Finds `libs2alloc.so`, and puts it in a command's `LD_PRELOAD`.

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{self, Path, PathBuf};
use std::process::Command;

use crate::failure::{Cause, Failure};

/// The part of the help that says where the library comes from.
pub const HELP: &str = "The library is the file that S2ALLOC_LIBRARY names. Without that, it is looked for\n\
                        beside this command, then under this command's prefix, /usr/local and /usr.";

const OVERRIDE: &str = "S2ALLOC_LIBRARY";
/// Its name in the build tree, and the start of its every other name.
const NAME: &str = "libs2alloc.so";
/// The name by which programs ask for it.
pub const SONAME: &str = "libs2alloc.so.0";

/// The library's absolute path, which stays good when the program changes directory.
pub fn find() -> Result<PathBuf, Failure> {
    if let Some(named) = env::var_os(OVERRIDE).filter(|named| !named.is_empty()) {
        let missing = || Failure::new(Cause::Setup, format!("{OVERRIDE} names no file: {}", named.display()));
        return path::absolute(&named).ok().filter(|path| path.is_file()).ok_or_else(missing);
    }
    search(NAME, SONAME).ok_or_else(|| {
        let advice = match env::current_exe() {
            Ok(_) => format!("build it with `cargo build --release`, run `make install`, or set {OVERRIDE}"),
            Err(_) => format!("without /proc this command may not know where it is installed; set {OVERRIDE}"),
        };
        Failure::new(Cause::Setup, format!("cannot find {NAME}: {advice}"))
    })
}

/// A file of ours: `built`, beside this command, or else `installed`, in a folder of libraries.
pub fn search(built: &str, installed: &str) -> Option<PathBuf> {
    // Without /proc, the command is found as the shell found it.
    let command = env::current_exe().ok().or_else(|| which::which(env::args_os().next()?).ok()?.canonicalize().ok());
    let home = command.as_deref().and_then(Path::parent);
    let prefixes = home.and_then(Path::parent).into_iter().chain(["/usr/local", "/usr"].map(Path::new));
    let multiarch = format!("lib/{}-linux-gnu", env::consts::ARCH);
    let places = prefixes.flat_map(|prefix| ["lib", "lib64", &multiarch].map(|lib| prefix.join(lib).join(installed)));
    home.map(|home| home.join(built)).into_iter().chain(places).find(|path| path.is_file())
}

/// Whether a path or a library's name is that of some s2alloc.
pub fn is_s2alloc(library: &OsStr) -> bool {
    Path::new(library).file_name().is_some_and(|name| name.as_bytes().starts_with(NAME.as_bytes()))
}

/// Puts `library` first in `LD_PRELOAD`. What was there follows it, but for another s2alloc.
pub fn preload(command: &mut Command, library: &Path) -> Result<(), Failure> {
    let holds = |path: &OsStr, bytes: &[u8]| path.as_bytes().iter().any(|byte| bytes.contains(byte));
    let mut entry = library.as_os_str();
    // The loader splits LD_PRELOAD at colons and spaces, and has no escapes. LD_LIBRARY_PATH can hold a space.
    if holds(entry, b": ") {
        let usable = |&(folder, name): &(&Path, &OsStr)| !holds(folder.as_os_str(), b":;") && !holds(name, b": ");
        let (folder, name) = library.parent().zip(library.file_name()).filter(usable).ok_or_else(|| {
            Failure::new(Cause::Setup, format!("LD_PRELOAD cannot hold the path {}", library.display()))
        })?;
        let inherited = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
        command.env("LD_LIBRARY_PATH", joined([folder.as_os_str(), &inherited]));
        entry = name;
    }
    let inherited = env::var_os("LD_PRELOAD").unwrap_or_default();
    let others = inherited.as_bytes().split(|byte| b": ".contains(byte)).map(OsStr::from_bytes);
    command.env("LD_PRELOAD", joined([entry].into_iter().chain(others.filter(|other| !is_s2alloc(other)))));
    Ok(())
}

/// Leaves out empty entries, which would stand for the working directory.
fn joined<'a>(entries: impl IntoIterator<Item = &'a OsStr>) -> OsString {
    entries.into_iter().filter(|entry| !entry.is_empty()).collect::<Vec<_>>().join(OsStr::new(":"))
}
