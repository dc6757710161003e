//! How a child process ended, and the assertions that tests make about it.

use std::fmt;
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitStatus, Output};

/// A finished child. Its `Display` shows the command and all of its output.
#[derive(Debug)]
pub struct Outcome {
    command: String,
    /// How it ended.
    pub status: ExitStatus,
    /// What it wrote to standard output.
    pub stdout: String,
    /// What it wrote to standard error, without qemu's own remarks.
    pub stderr: String,
}

/// One line of the form `s2alloc: KIND: block 0xADDRESS of N bytes: details`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Report {
    /// The kind of mistake, such as `double free`.
    pub kind: String,
    /// The first address in the line.
    pub address: usize,
    /// The block's size. A foreign pointer has none.
    pub size: Option<usize>,
}

impl Report {
    /// Parses a line, if it is a report.
    pub fn parse(line: &str) -> Option<Self> {
        let (kind, rest) = line.strip_prefix("s2alloc: ")?.split_once(": ")?;
        let rest = rest.strip_prefix("block ").unwrap_or(rest).strip_prefix("0x")?;
        let digits = rest.find(|c: char| !c.is_ascii_hexdigit());
        let (address, rest) = rest.split_at(digits.unwrap_or(rest.len()));
        let size = rest.strip_prefix(" of ").and_then(|rest| rest.split_once(" byte"));
        Some(Self {
            kind: kind.into(),
            address: usize::from_str_radix(address, 16).ok()?,
            size: size.and_then(|(size, _)| size.parse().ok()),
        })
    }
}

impl Outcome {
    pub fn new(command: String, output: Output) -> Self {
        let stderr = String::from_utf8_lossy(&output.stderr)
            .split_inclusive('\n')
            .filter(|line| !line.starts_with("qemu: uncaught target signal"))
            .collect();
        Self { command, status: output.status, stdout: String::from_utf8_lossy(&output.stdout).into(), stderr }
    }

    /// The signal that ended the child, if one did.
    pub fn signal(&self) -> Option<i32> {
        self.status.signal()
    }

    /// The reports on standard error.
    pub fn reports(&self) -> Vec<Report> {
        self.stderr.lines().filter_map(Report::parse).collect()
    }

    /// The modules and offsets of the first stack that has this title, such as `allocated`.
    pub fn stack(&self, title: &str) -> Vec<(&str, usize)> {
        let lines = self.stderr.lines().skip_while(|line| *line != format!("  {title} at:")).skip(1);
        let frames = lines.map_while(|line| line.strip_prefix("    #")?.split_once(' ')?.1.rsplit_once("+0x"));
        frames.map(|(module, offset)| (module, usize::from_str_radix(offset, 16).unwrap())).collect()
    }

    /// The number in the child's last `name=NUMBER` on standard output, decimal or `0x` hex.
    #[track_caller]
    pub fn value(&self, name: &str) -> usize {
        let mut pairs = self.stdout.split_whitespace().filter_map(|word| word.split_once('='));
        let value = pairs.rfind(|(key, _)| *key == name).and_then(|(_, value)| match value.strip_prefix("0x") {
            Some(hex) => usize::from_str_radix(hex, 16).ok(),
            None => value.parse().ok(),
        });
        value.unwrap_or_else(|| panic!("expected {name}=NUMBER\n{self}"))
    }

    /// Asserts that the child exited with 0 and wrote nothing to standard error.
    #[track_caller]
    pub fn assert_clean(&self) -> &Self {
        let clean = self.status.success() && self.stderr.is_empty();
        assert!(clean, "expected a quiet success\n{self}");
        self
    }

    /// Asserts that the child was ended by `signal`.
    #[track_caller]
    pub fn assert_signal(&self, signal: i32) -> &Self {
        assert!(self.signal() == Some(signal), "expected signal {signal}\n{self}");
        self
    }

    /// Asserts that the child wrote one report, of this kind, and was ended by `SIGABRT`.
    #[track_caller]
    pub fn assert_report(&self, kind: &str) -> Report {
        let reports = self.reports();
        let expected = matches!(&reports[..], [only] if only.kind == kind);
        assert!(expected, "expected one report of {kind}\n{self}");
        self.assert_signal(libc::SIGABRT);
        reports[0].clone()
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "command: {}\nended by {}", self.command, self.status)?;
        write!(f, "stdout:\n{}stderr:\n{}", self.stdout, self.stderr)
    }
}
