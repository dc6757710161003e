//! Where reports go. What cannot be delivered there goes to standard error.

use core::ffi::CStr;
use core::fmt::Write;

use super::log;
use super::text::Text;
use crate::options::Options;
use crate::sys::process;

/// A log file whose name ends so belongs to `s2alloc check`. Each distinct fault is written to it
/// once, followed by a count that is kept true in place: a process may end without warning.
pub const CHECK_SUFFIX: &str = ".s2alloc-check";

const SYSLOG_SOCKET: &CStr = c"/dev/log";
/// The facility "user" at the level "critical" for a report, and "notice" for any other line.
const SYSLOG_REPORT: u32 = 8 + 2;
const SYSLOG_NOTE: u32 = 8 + 5;

/// The value of `log`.
#[derive(Clone, Copy)]
pub enum Sink<'a> {
    Stderr,
    Syslog,
    File(&'a [u8]),
}

impl<'a> Sink<'a> {
    pub fn of(options: &'a Options) -> Self {
        match options.destination().text() {
            name if name.eq_ignore_ascii_case(b"stderr") => Self::Stderr,
            name if name.eq_ignore_ascii_case(b"syslog") => Self::Syslog,
            path => Self::File(path),
        }
    }

    pub fn is_for_check(self) -> bool {
        matches!(self, Self::File(path) if path.ends_with(CHECK_SUFFIX.as_bytes()))
    }

    /// Writes what a message starts with.
    pub fn begin(self, out: &mut dyn Write, is_report: bool) {
        let priority = if is_report { SYSLOG_REPORT } else { SYSLOG_NOTE };
        let _ = match self {
            Self::Syslog => write!(out, "<{priority}>s2alloc[{}]: ", process::process_id()),
            _ => out.write_str("s2alloc: "),
        };
    }

    /// Sends a message in one system call. For `s2alloc check`, tells where in the file it ends.
    pub fn send(self, message: &[u8]) -> Option<usize> {
        match self {
            Self::Stderr => {}
            Self::Syslog => {
                if log::send(SYSLOG_SOCKET, message).is_some() {
                    return None;
                }
            }
            Self::File(pattern) => {
                if let Some(file) = with_path(pattern, |path| log::append(path, message)).flatten() {
                    return self.is_for_check().then(|| file.position())?;
                }
            }
        }
        process::write_error(message);
        None
    }

    /// Replaces the last bytes of the message that ends at `end`.
    pub fn amend(self, end: usize, bytes: &[u8]) {
        if let (Self::File(pattern), Some(start)) = (self, end.checked_sub(bytes.len())) {
            with_path(pattern, |path| log::overwrite(path, start, bytes));
        }
    }
}

/// Lends `work` the path that `pattern` stands for in this process.
#[inline(never)]
fn with_path<R>(mut pattern: &[u8], work: impl FnOnce(&CStr) -> R) -> Option<R> {
    let mut path = Text::<384>::new();
    while let [first, rest @ ..] = pattern {
        if let Some(rest) = pattern.strip_prefix(b"%p") {
            let _ = write!(path, "{}", process::process_id());
            pattern = rest;
        } else {
            path.push(&[*first]);
            pattern = rest;
        }
    }
    path.push(&[0]);
    CStr::from_bytes_with_nul(path.bytes()).ok().map(work)
}
