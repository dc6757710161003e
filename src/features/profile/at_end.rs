//! The profile that a process leaves for `s2alloc profile -- PROGRAM` when it ends.

use core::ffi::CStr;
use core::fmt::Write;

use rustix::fd::AsFd;
use rustix::fs::{Mode, OFlags, open, rename};
use s2alloc_inspect::outlet::write_all;

use super::Profile;
use crate::report::Text;
use crate::sys::{Link, meta, process};

/// The command names its folder in this variable. A profile is called `PROCESS-HEAP-TIME` there, and ends with [`ENDING`] once it is
/// whole.
pub const VARIABLE: &str = "S2ALLOC_PROFILE_FOLDER";
/// See [`VARIABLE`].
pub const ENDING: &str = ".pb";

type Path = Text<1024>;

static FOLDER: Link<Path> = Link::new();

/// Notes the folder, before the program can change its environment.
pub(crate) fn prepare() {
    process::with_variable(VARIABLE, |folder| {
        if let Some(path) = meta::place(Path::new()) {
            path.push(folder);
            FOLDER.set(Some(path));
        }
    });
}

/// Whether there is such a folder.
#[inline]
pub(crate) fn is_wanted() -> bool {
    FOLDER.get().is_some()
}

/// Writes the profile, if one is wanted.
#[inline(never)]
pub(crate) fn write(profile: &Profile) -> Option<()> {
    let (folder, time) = (FOLDER.get()?, super::now());
    let paths = ["", ENDING].map(|ending| {
        let mut path = Path::new();
        path.push(folder.bytes());
        let _ = write!(path, "/{}-{:p}-{time}{ending}\0", process::process_id(), &FOLDER);
        path
    });
    let [unfinished, whole] = paths.each_ref().map(|path| CStr::from_bytes_with_nul(path.bytes()).ok());
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    let file = open(unfinished?, flags, Mode::from_raw_mode(0o644)).ok()?;
    let mut is_whole = true;
    profile.write(&mut |bytes| is_whole = is_whole && write_all(file.as_fd(), bytes).is_ok());
    FOLDER.set(None);
    is_whole.then(|| rename(unfinished?, whole?).ok())?
}
