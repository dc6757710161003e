//! Where reports go. What cannot be delivered there goes to standard error.

use core::ffi::CStr;
use core::fmt::Write;

use s2alloc_inspect::outlet::{Target, stdout, write_all};

use super::check::{Folder, PATTERN};
use super::log;
use super::text::Text;
use crate::options::{Key, Options};
use crate::sys::process;

/// journald listens on the same socket.
const SYSLOG_NAMES: [&[u8]; 3] = [b"syslog", b"journal", b"journald"];
const SYSLOG_SOCKET: &CStr = c"/dev/log";
/// The facility "user" at the level "critical" for a report, and "notice" for any other line.
const SYSLOG_REPORT: u32 = 8 + 2;
const SYSLOG_NOTE: u32 = 8 + 5;

/// The value of `log`.
#[derive(Clone, Copy)]
pub enum Sink<'a> {
    Stderr,
    Stdout,
    Syslog,
    File(&'a [u8]),
    Check(Folder<'a>),
}

impl<'a> Sink<'a> {
    pub fn of(options: &'a Options) -> Self {
        match options.text(Key::Log) {
            name if name.eq_ignore_ascii_case(b"stderr") => Self::Stderr,
            name if name.eq_ignore_ascii_case(b"stdout") => Self::Stdout,
            name if SYSLOG_NAMES.iter().any(|known| name.eq_ignore_ascii_case(known)) => Self::Syslog,
            path => path.strip_suffix(PATTERN.as_bytes()).map_or(Self::File(path), |it| Self::Check(Folder(it))),
        }
    }

    /// Writes what a message starts with.
    pub fn begin(self, out: &mut dyn Write, is_report: bool, is_json: bool) {
        let priority = if is_report { SYSLOG_REPORT } else { SYSLOG_NOTE };
        let _ = match self {
            Self::Syslog => write!(out, "<{priority}>s2alloc[{}]: ", process::process_id()),
            _ if is_json => Ok(()),
            _ => out.write_str("s2alloc: "),
        };
    }

    /// Sends a message, whole.
    pub fn send(self, message: &[u8]) {
        let is_delivered = match self {
            Self::Stderr => false,
            Self::Stdout => write_all(stdout(), message).is_ok(),
            Self::Syslog => log::deliver(Target::Socket(SYSLOG_SOCKET), message),
            Self::File(pattern) => with_path(pattern, |path| log::deliver(Target::File(path), message)) == Some(true),
            Self::Check(folder) => folder.append(message).is_some(),
        };
        if !is_delivered {
            log::to_stderr(message);
        }
    }
}

/// Lends `work` the path that `pattern` stands for in this process.
#[inline(never)]
pub fn with_path<R>(mut pattern: &[u8], work: impl FnOnce(&CStr) -> R) -> Option<R> {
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
