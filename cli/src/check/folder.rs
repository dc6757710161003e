//! The folder in which each process leaves its reports, and the reading of them while more arrive.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File, Permissions};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::PathBuf;
use std::{io, process};

use rustix::process::{Resource, getrlimit};
use s2alloc::internal::check_folder::{BOARD, CLOSED, COVERAGE, MISSED, PATTERN, RECORDS, USED, coverage};

use crate::temporary::{Temporary, random};
use crate::text::escaped;

/// Room for about a thousand reports. Later ones go to files.
const BOARD_WORDS: usize = 1 << 18;
const WORD: usize = size_of::<u64>();

/// Where a message lies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Position {
    /// The place of its count.
    Board(usize),
    /// A process's file, and a line of that.
    File(u32, usize),
}

/// One message of a process's.
#[derive(Debug, PartialEq, Eq)]
pub struct Posting {
    pub position: Position,
    pub process: u32,
    pub text: String,
    /// How often its fault has been seen. It is zero for a note, such as a line of statistics.
    pub count: u64,
}

/// A file of words that the processes map. It stays open, since the program may clear out the temporary files.
pub struct Shared(File);

impl Shared {
    /// Makes it as large as the disk and the limit on file size allow.
    fn create(path: PathBuf, words: usize) -> io::Result<Self> {
        let file = File::options().read(true).write(true).create_new(true).open(path)?;
        let len = getrlimit(Resource::Fsize).current.unwrap_or(u64::MAX).min((words * WORD) as u64);
        // Real zeros, since a store into a hole on a full disk would be a SIGBUS.
        let _ = file.write_all_at(&vec![0; len as usize], 0);
        file.set_permissions(Permissions::from_mode(0o666))?;
        Ok(Self(file))
    }

    fn len(&self) -> usize {
        self.0.metadata().map_or(0, |status| status.len() as usize / WORD)
    }

    /// The first so many words, or all that there are.
    pub fn words(&self, count: usize) -> Vec<u64> {
        let mut bytes = vec![0; count.min(self.len()) * WORD];
        let _ = self.0.read_exact_at(&mut bytes, 0);
        bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect()
    }

    pub fn set(&self, place: usize, word: u64) {
        if place < self.len() {
            let _ = self.0.write_all_at(&word.to_le_bytes(), (place * WORD) as u64);
        }
    }
}

/// Servers change their user, so anyone may write in it. Its name is known only to the program,
/// because the folder around it cannot be listed.
pub struct Folder {
    inner: PathBuf,
    _outer: Temporary,
    board: Shared,
    pub coverage: Shared,
    /// The words of the board that records had claimed, when it last held none that was unfinished.
    settled: u64,
    /// The length of each process's file when it was last read.
    lengths: HashMap<u32, u64>,
}

impl Folder {
    pub fn new() -> io::Result<Self> {
        let outer = Temporary::new()?;
        let unnamed = outer.path().join("new");
        fs::create_dir(&unnamed)?;
        let coverage = Shared::create(unnamed.join(COVERAGE), coverage::WORDS)?;
        let board = Shared::create(unnamed.join(BOARD), BOARD_WORDS)?;
        let token = random()? as u64;
        coverage.set(coverage::TOKEN, token);
        // The name tells a process how to reach both files through /proc, should the folder be gone.
        let descriptors = [&coverage, &board].map(|shared| shared.0.as_raw_fd());
        let name = format!("{token:x}-{:032x}-{}-{}-{}", random()?, process::id(), descriptors[0], descriptors[1]);
        let inner = outer.path().join(name);
        fs::rename(unnamed, &inner)?;
        fs::set_permissions(&inner, Permissions::from_mode(0o1733))?;
        outer.let_others_through()?;
        Ok(Self { inner, _outer: outer, board, coverage, settled: 0, lengths: HashMap::new() })
    }

    /// The option that sends reports here.
    pub fn option(&self) -> OsString {
        let pattern = self.inner.join(PATTERN);
        [OsStr::new("log=\""), pattern.as_os_str(), OsStr::new("\"")].into_iter().collect()
    }

    fn claimed(&self) -> u64 {
        self.board.words(RECORDS).get(USED).copied().unwrap_or(0)
    }

    /// The board's records, if any may be new.
    pub fn poll_board(&mut self) -> Vec<Posting> {
        let claimed = self.claimed();
        if claimed == self.settled {
            return Vec::new();
        }
        let words = self.board.words(RECORDS + (claimed as usize).min(BOARD_WORDS));
        let (postings, whole) = parse_board(&words);
        if whole as u64 == claimed {
            self.settled = claimed;
        }
        postings
    }

    /// The messages of the processes' files that have grown, in the order of their IDs.
    pub fn poll_files(&mut self) -> Vec<Posting> {
        let files = fs::read_dir(&self.inner).into_iter().flatten().flatten().filter_map(|entry| {
            let process: u32 = entry.file_name().to_str()?.strip_suffix(&PATTERN[2..])?.parse().ok()?;
            let len = entry.metadata().ok().filter(fs::Metadata::is_file)?.len();
            (self.lengths.insert(process, len) != Some(len)).then(|| (process, entry.path()))
        });
        let mut files: Vec<_> = files.collect();
        files.sort();
        let read = |(process, path)| {
            // It may belong to the user that the process became.
            let warning = |error| format!("s2alloc: warning: cannot read process {process}'s file: {error}\n").into();
            parse_file(process, &escaped(&fs::read(path).unwrap_or_else(warning)))
        };
        files.into_iter().flat_map(read).collect()
    }

    /// Gives every message with its final count. Processes that outlive us must then report elsewhere.
    pub fn close(&mut self) -> Vec<Posting> {
        self.board.set(CLOSED, 1);
        (self.settled, self.lengths) = Default::default();
        [self.poll_board(), self.poll_files()].into_iter().flatten().collect()
    }

    /// Whether there was a fault whose report is not here, given whether any report is.
    pub fn has_missed(&self, has_reports: bool) -> bool {
        self.claimed() != 0 && !has_reports || self.inner.join(MISSED).exists()
    }
}

/// The records that are whole, and their words. The layout is described with the library's `Board`. A process may be at any
/// point of its record, or have been killed there.
fn parse_board(words: &[u64]) -> (Vec<Posting>, usize) {
    let (mut postings, mut whole, mut place) = (Vec::new(), 0, RECORDS);
    while let Some(&head) = words.get(place) {
        place += 1;
        let (process, len) = ((head >> 32) as u32, head as u32 as usize);
        let record = words[place..].get(..1 + len.div_ceil(WORD)).filter(|_| process != 0 && len != 0);
        let Some([count, text @ ..]) = record else { continue };
        if *count != 0 {
            let bytes: Vec<_> = text.iter().flat_map(|word| word.to_le_bytes()).take(len).collect();
            postings.push(Posting {
                position: Position::Board(place),
                process,
                text: escaped(&bytes).into(),
                count: *count,
            });
            whole += 2 + text.len();
        }
        place += 1 + text.len();
    }
    (postings, whole)
}

/// A message is a line that starts at the margin, and the indented ones under it. Of a report, the last is its count.
fn parse_file(process: u32, text: &str) -> Vec<Posting> {
    let whole_lines = text.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n'));
    let mut lines = whole_lines.enumerate().filter(|(_, line)| !line.is_empty()).peekable();
    let mut postings = Vec::new();
    while let Some((number, first)) = lines.next() {
        let mut posting = Posting { position: Position::File(process, number), process, text: first.into(), count: 0 };
        while let Some((_, line)) = lines.next_if(|(_, line)| line.starts_with("  ")) {
            match line.strip_prefix("  count:") {
                Some(count) => posting.count = count.trim().parse().unwrap_or(1),
                None => posting.text += &format!("\n{line}"),
            }
        }
        // Its count may be yet to come.
        if first.starts_with('{') {
            posting.count = posting.count.max(1);
        }
        postings.push(posting);
    }
    postings
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reports_in_a_file_are_told_from_notes() {
        let postings = parse_file(7, "s2alloc: a note\n{}\n  count:    12\n{\"not yet whole");
        let found: Vec<_> = postings.iter().map(|posting| (posting.text.as_str(), posting.count)).collect();
        assert_eq!(found, [("s2alloc: a note", 0), ("{}", 12)]);
    }

    #[test]
    fn records_that_were_left_unfinished_hide_no_others() {
        let record = |process: u64, count| [process << 32 | 3, count, u64::from_le_bytes(*b"abc\0\0\0\0\0")];
        let words = [&[12, 0][..], &[0; 3], &record(7, 0), &record(8, 5), &record(9, 1)[..2]].concat();
        let only = Posting { position: Position::Board(9), process: 8, text: "abc".into(), count: 5 };
        assert_eq!(parse_board(&words), (vec![only], 3));
    }
}
