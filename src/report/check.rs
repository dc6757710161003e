//! Reports to `s2alloc check`. Each distinct fault is sent once, with a count that is kept true in place: a process may
//! end without warning.
//!
//! A report goes on the board. Without room there it goes in the process's own file, and failing that a mark is left.

use core::ffi::CStr;
use core::fmt::Write;

use rustix::fs::{Mode, mkdir};

use super::board::Board;
pub use super::board::{CLOSED, RECORDS, USED};
pub use super::coverage;
use super::log;
use super::text::Text;
use crate::sys::process;

/// A value of `log` that ends so names the folder of `s2alloc check`. A process's file has its ID in place of the `%p`.
pub const PATTERN: &str = "%p.s2alloc-check";
/// The name of the board in that folder.
pub const BOARD: &str = "board";
/// The name of the file that [`coverage`] describes.
pub const COVERAGE: &str = "coverage";
/// A folder of this name is made there if a report could not be left. That takes no descriptor and no bytes.
pub const MISSED: &str = "missed";

/// Where the count of a fault is.
#[derive(Clone, Copy)]
pub(super) enum Posted {
    OnBoard(usize),
    InFile { end: usize },
}

/// The path of the folder, with its last slash.
#[derive(Clone, Copy)]
pub(super) struct Folder<'a>(pub &'a [u8]);

/// The last line of a report in a file. Its length never changes.
fn count_line(count: u64) -> Text<32> {
    let mut line = Text::new();
    let _ = writeln!(line, "\n  count: {count:20}");
    line
}

impl Folder<'_> {
    #[inline(never)]
    fn with_path<R>(self, name: core::fmt::Arguments, work: impl FnOnce(&CStr) -> Option<R>) -> Option<R> {
        let mut path = Text::<384>::new();
        path.push(self.0);
        let _ = write!(path, "{name}\0");
        work(CStr::from_bytes_with_nul(path.bytes()).ok()?)
    }

    fn with_own_file<R>(self, work: impl FnOnce(&CStr) -> Option<R>) -> Option<R> {
        self.with_path(format_args!("{}{}", process::process_id(), &PATTERN[2..]), work)
    }

    /// Maps both shared files. The folder is called `TOKEN-SECRET-PROCESS-COVERAGE-BOARD`, where the last three are the command's
    /// ID and its descriptors. So they can be found though the program has cleared out the temporary files.
    pub fn board(self) -> Option<Board> {
        let name = core::str::from_utf8(self.0.rsplit(|&byte| byte == b'/').nth(1)?).ok()?;
        let mut parts = name.split('-');
        let token = u64::from_str_radix(parts.next()?, 16).ok()?;
        let (process, coverage, board) = (parts.nth(1)?, parts.next()?, parts.next()?);
        let open = |folder: Folder, coverage: core::fmt::Arguments, board: core::fmt::Arguments| {
            folder.with_path(coverage, |path| coverage::open(path, token).then_some(()))?;
            folder.with_path(board, Board::open)
        };
        open(self, format_args!("{COVERAGE}"), format_args!("{BOARD}")).or_else(|| {
            open(Folder(b"/proc/"), format_args!("{process}/fd/{coverage}"), format_args!("{process}/fd/{board}"))
        })
    }

    /// Adds to the process's file, and tells where that ends.
    pub fn append(self, message: &[u8]) -> Option<usize> {
        self.with_own_file(|path| log::append(path, message))
    }

    /// Sends the first report of a fault.
    pub fn post<const N: usize>(self, board: Option<&Board>, report: &mut Text<N>, count: u64) -> Option<Posted> {
        if let Some(place) = board.and_then(|board| board.post(report.bytes(), count)) {
            return Some(Posted::OnBoard(place));
        }
        report.end_with(count_line(count).bytes());
        let end = self.append(report.bytes());
        if end.is_none() {
            self.with_path(format_args!("{MISSED}"), |path| mkdir(path, Mode::RWXU | Mode::ROTH | Mode::XOTH).ok());
        }
        end.map(|end| Posted::InFile { end })
    }

    /// Counts a repeat, which makes `count` in all.
    pub fn repeat(self, board: Option<&Board>, posted: Posted, count: u64) -> Option<()> {
        match posted {
            Posted::OnBoard(place) => board?.repeat(place).then_some(()),
            Posted::InFile { end } => {
                let line = count_line(count);
                self.with_own_file(|path| log::overwrite(path, end.checked_sub(line.bytes().len())?, line.bytes()))
            }
        }
    }
}
