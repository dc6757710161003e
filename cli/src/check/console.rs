//! Where the text for people goes: standard error, or a log that CTest reads as it would valgrind's.

use std::io::{self, Write};
use std::process;

use s2alloc::internal::Kind;

use super::outputs::Output;
use crate::faults::{Finding, print};
use crate::relay::withdraw_signal;

pub enum Console {
    Stderr,
    Log(Output),
}

/// valgrind's words for a fault, by which CTest sorts and counts defects.
fn headline(Finding { facts, .. }: &Finding) -> Option<String> {
    if let Some(leaked) = facts.leaked {
        let how = if facts.is(Kind::Leak) { "definitely" } else { "indirectly" };
        return Some(format!(
            "{} bytes in {} blocks are {how} lost in loss record 1 of 1",
            leaked.bytes, leaked.blocks
        ));
    }
    let is_write = facts.is_write || facts.is(Kind::WriteAfterFree);
    Some(match () {
        () if facts.is(Kind::Crash) => return None,
        () if facts.is(Kind::DoubleFree) || facts.is(Kind::InvalidFree) => {
            "Invalid free() / delete / delete[] / realloc()".into()
        }
        () if facts.is(Kind::MismatchedFree) || facts.is(Kind::WrongSize) => {
            "Mismatched free() / delete / delete []".into()
        }
        () => format!("Invalid {} of size {}", if is_write { "write" } else { "read" }, facts.len.unwrap_or(1)),
    })
}

impl Console {
    /// Says what must come before a fault.
    pub fn announce(&self, finding: &Finding) {
        if let Self::Log(_) = self {
            self.print(&Vec::from_iter(headline(finding)));
        }
    }

    pub fn print(&self, lines: &[String]) {
        let prefix = if let Self::Log(_) = self { format!("=={}== ", process::id()) } else { String::new() };
        self.print_bare(&lines.iter().map(|line| format!("{prefix}{line}")).collect::<Vec<_>>());
    }

    /// Prints lines that are to be copied as they are.
    pub fn print_bare(&self, lines: &[String]) {
        let text = print::text(lines);
        if !matches!(self, Self::Log(log) if (&log.file).write_all(text.as_bytes()).inspect_err(withdraw_signal).is_ok())
        {
            // With standard error gone, the status and the files still tell.
            let _ = io::stderr().write_all(text.as_bytes()).inspect_err(withdraw_signal);
        }
    }

    /// Prints the last line. Where the program has failed the check, standard error gets it in any case.
    pub fn conclude(&self, line: &str, has_failed: bool) {
        self.print(&[line.into()]);
        if let (Self::Log(log), true) = (self, has_failed) {
            Self::Stderr.print(&[format!("{line}; see {}", log.path.display())]);
        }
    }
}
