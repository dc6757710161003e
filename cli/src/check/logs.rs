//! The folder in which each process leaves its reports, and the reading of them.

use std::ffi::{OsStr, OsString};
use std::fs::{self, DirBuilder, File, Permissions};
use std::os::unix::fs::{DirBuilderExt, FileExt, PermissionsExt};
use std::path::{self, PathBuf};
use std::{env, io};

use rustix::process::{Resource, getrlimit};
use rustix::rand::{GetRandomFlags, getrandom};
use s2alloc::internal::check_folder::{BOARD, CLOSED, MISSED, PATTERN, RECORDS, USED};

use crate::faults::Report;
use crate::faults::stacks::{Body, Line};
use crate::text::escaped;

/// Room for about a thousand reports. Later ones go to files.
const BOARD_BYTES: u64 = 2 << 20;
const WORD: usize = size_of::<u64>();

/// All that the processes wrote.
#[derive(Debug, Default)]
pub struct Logs {
    pub reports: Vec<Report>,
    /// The lines that are not reports, such as statistics.
    pub notes: Vec<String>,
    /// Whether there was a fault whose report is not here.
    pub missed: bool,
}

/// A folder that is removed when it is dropped.
///
/// Servers change their user, so anyone may write in it. Its name is known only to the program,
/// because the folder around it cannot be listed.
pub struct Folder {
    inner: PathBuf,
    outer: PathBuf,
    /// It stays open, since the program may clear out the temporary files.
    board: Option<File>,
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
        let mut folder = Self { inner, outer, board: None };
        fs::create_dir(&folder.inner)?;
        folder.board = Some(folder.make_board()?);
        fs::set_permissions(&folder.inner, Permissions::from_mode(0o1733))?;
        fs::set_permissions(&folder.outer, Permissions::from_mode(0o711))?;
        Ok(folder)
    }

    /// Makes the file that the processes map, as large as the disk and the limit on file size allow.
    fn make_board(&self) -> io::Result<File> {
        let board = File::options().read(true).write(true).create_new(true).open(self.inner.join(BOARD))?;
        let len = getrlimit(Resource::Fsize).current.map_or(BOARD_BYTES, |limit| limit.min(BOARD_BYTES));
        // Real zeros, since a store into a hole on a full disk would be a SIGBUS.
        let _ = board.write_all_at(&vec![0; len as usize], 0);
        board.set_permissions(Permissions::from_mode(0o666))?;
        Ok(board)
    }

    /// The option that sends reports here.
    pub fn option(&self) -> OsString {
        let pattern = self.inner.join(PATTERN);
        [OsStr::new("log=\""), pattern.as_os_str(), OsStr::new("\"")].into_iter().collect()
    }

    /// Reads the reports, in the order of their process IDs, and removes the folder.
    pub fn read(self) -> io::Result<Logs> {
        let mut logs = Logs::default();
        if let Some(board) = &self.board {
            let mut bytes = vec![0; board.metadata()?.len().min(BOARD_BYTES) as usize];
            if bytes.len() >= RECORDS * WORD {
                // Processes that outlive us must report elsewhere.
                board.write_all_at(&[1], (CLOSED * WORD) as u64)?;
                board.read_exact_at(&mut bytes, 0)?;
                logs.parse_board(bytes.as_chunks().0);
            }
        }
        let mut files = Vec::new();
        for entry in fs::read_dir(&self.inner).into_iter().flatten() {
            let entry = entry?;
            let process = entry.file_name().to_str().and_then(|name| name.strip_suffix(&PATTERN[2..])?.parse().ok());
            if let Some(process) = process
                && entry.file_type()?.is_file()
            {
                files.push((process, entry.path()));
            }
        }
        files.sort();
        for (process, path) in files {
            match fs::read(path) {
                Ok(file) => logs.parse(process, &file, 0),
                // It belongs to the user that the process became.
                Err(error) => {
                    logs.notes.push(format!("s2alloc: warning: cannot read process {process}'s file: {error}"))
                }
            }
        }
        logs.missed = logs.missed && logs.reports.is_empty() || self.inner.join(MISSED).exists();
        logs.reports.sort_by_key(|report| report.processes.first().copied());
        Ok(logs)
    }
}

impl Logs {
    /// The layout is described with the library's `Board`. A process may have been killed at any point of its record.
    fn parse_board(&mut self, words: &[[u8; WORD]]) {
        // Until a report turns up, any claim of room is a fault that we know nothing else of.
        self.missed = words[USED] != [0; WORD];
        let mut words = &words[RECORDS..];
        while let [head, rest @ ..] = words {
            words = rest;
            let head = u64::from_le_bytes(*head);
            let (process, len) = ((head >> 32) as u32, head as u32 as usize);
            if len != 0
                && let Some(([count, text @ ..], rest)) = rest.split_at_checked(1 + len.div_ceil(WORD))
            {
                words = rest;
                if let count @ 1.. = u64::from_le_bytes(*count) {
                    self.parse(process, &text.as_flattened()[..len], count);
                }
            }
        }
    }

    /// A message is a line that starts at the margin, and the indented ones under it. It is a report if it has a
    /// count, which in a file is its last line.
    fn parse(&mut self, process: u32, text: &[u8], count: u64) {
        let text = escaped(text);
        let mut lines = text.split('\n').filter(|line| !line.is_empty()).peekable();
        while let Some(first) = lines.next() {
            let (mut body, mut count) = (Body::default(), count);
            while let Some(line) = lines.next_if(|line| line.starts_with("  ")) {
                if let Some(number) = line.strip_prefix("  count:") {
                    count = number.trim().parse().unwrap_or(count);
                } else if let Some((_, line)) = Line::find(line) {
                    body.add(line);
                }
            }
            let message = first.strip_prefix("s2alloc: ").unwrap_or(first);
            match count {
                0 => self.notes.push(first.into()),
                _ => self.reports.push(Report::new(process, message, body.stacks, count)),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::ffi::OsStrExt;

    use super::*;
    use crate::faults::stacks::Stacks;
    use crate::symbols::Place;

    #[test]
    fn reports_are_told_from_notes_and_keep_odd_paths() {
        let mut logs = Logs::default();
        let file = b"s2alloc: a note\n\
            s2alloc: overflow: block\n  allocated at:\n    #0 /a b/libc++\xff.so+0x1f\n    #1 /cut\n  count:    12\n";
        logs.parse(7, file, 0);
        let place = Place { module: OsStr::from_bytes(b"/a b/libc++\xff.so").into(), edition: None, offset: 0x1f };
        let stacks = Stacks { allocated: vec![place], ..Stacks::default() };
        assert_eq!(logs.reports, [Report::new(7, "overflow: block", stacks, 12)]);
        assert_eq!(logs.notes, ["s2alloc: a note"]);
    }

    #[test]
    fn records_that_were_left_unfinished_hide_no_others() {
        let record = |process: u64, count| [process << 32 | 3, count, u64::from_le_bytes(*b"abc\0\0\0\0\0")];
        let words = [&[12, 0][..], &[0; 3], &record(7, 0), &record(8, 5), &record(9, 1)[..2]].concat();
        let mut logs = Logs::default();
        logs.parse_board(&words.into_iter().map(u64::to_le_bytes).collect::<Vec<_>>());
        assert_eq!(logs.reports, [Report::new(8, "abc", Stacks::default(), 5)]);
    }
}
