//! The folder in which each process leaves its reports, and the reading of them.

use std::ffi::{OsStr, OsString};
use std::fs::{self, DirBuilder, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{self, PathBuf};
use std::{env, io};

use rustix::rand::{GetRandomFlags, getrandom};
use s2alloc::internal::CHECK_SUFFIX;

/// An address in a program or a library.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Place {
    pub module: PathBuf,
    pub offset: u64,
}

/// One process's report of one fault.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Report {
    pub process: u32,
    /// The first line, from the kind on.
    pub message: String,
    /// Each stack under its title, such as `allocated`.
    pub stacks: Vec<(String, Vec<Place>)>,
    pub count: u64,
}

/// All that the processes wrote.
#[derive(Debug, Default)]
pub struct Logs {
    pub reports: Vec<Report>,
    /// The lines that are not reports, such as statistics.
    pub notes: Vec<String>,
}

/// A folder that is removed when it is dropped.
///
/// Servers change their user, so anyone may write in it. Its name is known only to the program,
/// because the folder around it cannot be listed.
pub struct Folder {
    inner: PathBuf,
    outer: PathBuf,
}

/// 128 random bits, in hexadecimal.
fn unguessable_name() -> io::Result<String> {
    let mut bits = [0; 16];
    getrandom(&mut bits, GetRandomFlags::empty())
        .map_err(|error| io::Error::from_raw_os_error(error.raw_os_error()))?;
    Ok(format!("{:032x}", u128::from_le_bytes(bits)))
}

impl Drop for Folder {
    fn drop(&mut self) {
        // At worst, a folder is left among the temporary files.
        let _ = fs::remove_dir_all(&self.outer);
    }
}

impl Folder {
    pub fn new() -> io::Result<Self> {
        let outer = path::absolute(env::temp_dir())?.join(format!("s2alloc-{}", unguessable_name()?));
        let inner = outer.join(unguessable_name()?);
        DirBuilder::new().mode(0o700).create(&outer)?;
        let folder = Self { inner, outer };
        fs::create_dir(&folder.inner)?;
        fs::set_permissions(&folder.inner, Permissions::from_mode(0o1733))?;
        fs::set_permissions(&folder.outer, Permissions::from_mode(0o711))?;
        Ok(folder)
    }

    /// The option that sends reports here.
    pub fn option(&self) -> OsString {
        let pattern = self.inner.join(format!("%p{CHECK_SUFFIX}"));
        [OsStr::new("log=\""), pattern.as_os_str(), OsStr::new("\"")].into_iter().collect()
    }

    /// Reads the files, in the order of their process IDs, and removes the folder.
    pub fn read(self) -> io::Result<Logs> {
        let mut files = Vec::new();
        for entry in fs::read_dir(&self.inner)? {
            let entry = entry?;
            let process = entry.file_name().to_str().and_then(|name| name.strip_suffix(CHECK_SUFFIX)?.parse().ok());
            if let Some(process) = process
                && entry.file_type()?.is_file()
            {
                files.push((process, entry.path()));
            }
        }
        files.sort();
        let mut logs = Logs::default();
        for (process, path) in files {
            logs.parse(process, &fs::read(path)?);
        }
        Ok(logs)
    }
}

impl Logs {
    /// A message is a line that starts at the margin, and the indented ones under it. A report's last is its count.
    fn parse(&mut self, process: u32, file: &[u8]) {
        let mut lines = file.split(|&byte| byte == b'\n').filter(|line| !line.is_empty()).peekable();
        while let Some(first) = lines.next() {
            let first = String::from_utf8_lossy(first);
            let message = first.strip_prefix("s2alloc: ").unwrap_or(&first).to_owned();
            let mut report = Report { process, message, ..Report::default() };
            while let Some(line) = lines.next_if(|line| line.starts_with(b"  ")) {
                report.add(line.trim_ascii_start());
            }
            if report.count == 0 { self.notes.push(first.into_owned()) } else { self.reports.push(report) }
        }
    }
}

impl Report {
    /// Takes in one indented line. One that was cut short is left out.
    fn add(&mut self, line: &[u8]) -> Option<()> {
        if let Some(frame) = line.strip_prefix(b"#") {
            let frame = frame.splitn(2, |&byte| byte == b' ').nth(1)?;
            let (module, offset) = frame.split_at(frame.iter().rposition(|&byte| byte == b'+')?);
            let offset = u64::from_str_radix(str::from_utf8(offset).ok()?.strip_prefix("+0x")?, 16).ok()?;
            self.stacks.last_mut()?.1.push(Place { module: OsStr::from_bytes(module).into(), offset });
        } else if let Some(count) = line.strip_prefix(b"count:") {
            self.count = str::from_utf8(count).ok()?.trim().parse().ok()?;
        } else {
            self.stacks.push((str::from_utf8(line).ok()?.strip_suffix(" at:")?.into(), Vec::new()));
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reports_are_told_from_notes_and_keep_odd_paths() {
        let mut logs = Logs::default();
        let file = b"s2alloc: a note\n\
            s2alloc: overflow: block\n  allocated at:\n    #0 /a b/libc++\xff.so+0x1f\n    #1 /cut\n  count:    12\n";
        logs.parse(7, file);
        let place = Place { module: OsStr::from_bytes(b"/a b/libc++\xff.so").into(), offset: 0x1f };
        let stacks = vec![("allocated".into(), vec![place])];
        assert_eq!(logs.reports, [Report { process: 7, message: "overflow: block".into(), stacks, count: 12 }]);
        assert_eq!(logs.notes, ["s2alloc: a note"]);
    }
}
