//! What the tests of `stats` and `profile` share: processes to read, and the command.

// Each test binary uses its own part of this module.
#![allow(dead_code)]

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};
use std::sync::LazyLock;

use s2alloc::internal::beacon::{MAGIC, Word};

use crate::common::{self, Outcome, Run};

/// The command's exit status when it cannot read a process.
pub const UNREAD: i32 = 125;

pub fn s2alloc(action: &str) -> Run {
    Run::plain(env!("CARGO_BIN_EXE_s2alloc")).arg(action)
}

pub fn source(file: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/live").join(file)
}

pub fn compile(file: &str, flags: &[&str]) -> PathBuf {
    common::compile_with(source(file).to_str().unwrap(), flags)
}

/// `subject.rs`, with its symbols.
pub static RUST_PROGRAM: LazyLock<PathBuf> = LazyLock::new(|| {
    let name = concat!("subject-", env!("CARGO_CRATE_NAME"));
    let targets = format!("[[bin]]\nname = '{name}'\npath = {:?}\n", source("subject.rs"));
    common::build_dependent(name, &targets, "dev").join(name)
});

/// Whether to leave out what needs a tool that is not installed. If so, prints the reason.
pub fn lacks(tool: &str) -> bool {
    which::which(tool).inspect_err(|_| eprintln!("skipped: there is no {tool}")).is_err()
}

#[track_caller]
pub fn assert_unread(outcome: &Outcome, reason: &str) {
    assert_eq!((outcome.status.code(), outcome.stdout.as_str()), (Some(UNREAD), ""), "{outcome}");
    assert!(outcome.stderr.starts_with("s2alloc: error: ") && outcome.stderr.contains(reason), "{outcome}");
}

/// A child that has said `ready`. It ends when its input does.
pub struct Subject {
    pub child: Child,
    /// What it printed before.
    pub said: Vec<String>,
}

impl Subject {
    #[track_caller]
    pub fn start(run: Run) -> Self {
        let mut child = run.command().stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(child.stdout.as_mut().unwrap()).lines();
        let lines = std::iter::repeat_with(|| lines.next().expect("the child gets ready").unwrap());
        Self { said: lines.take_while(|line| line != "ready").collect(), child }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Gives it a byte of input, and waits until it is ready again.
    pub fn go_on(&mut self) {
        self.child.stdin.as_mut().unwrap().write_all(b"\n").unwrap();
        self.child.stdout.as_mut().unwrap().read_exact(&mut [0; "ready\n".len()]).unwrap();
    }

    #[track_caller]
    pub fn finish(&mut self) {
        assert!(self.child.wait().unwrap().success());
    }

    fn memory(&self) -> File {
        File::options().read(true).write(true).open(format!("/proc/{}/mem", self.id())).unwrap()
    }

    pub fn peek(&self, address: u64) -> u64 {
        let mut word = [0; 8];
        self.memory().read_exact_at(&mut word, address).unwrap();
        u64::from_le_bytes(word)
    }

    /// Changes a word of its memory, and answers with what that was.
    pub fn poke(&self, address: u64, value: u64) -> u64 {
        let before = self.peek(address);
        self.memory().write_all_at(&value.to_le_bytes(), address).unwrap();
        before
    }

    /// The address of a word of the preloaded library's beacon.
    pub fn beacon(&self, word: Word) -> u64 {
        let maps = fs::read_to_string(format!("/proc/{}/maps", self.id())).unwrap();
        let data = maps.lines().find(|line| line.contains(" rw-p ") && line.contains("libs2alloc")).unwrap();
        let start = u64::from_str_radix(data.split('-').next().unwrap(), 16).unwrap();
        (start..).step_by(8).find(|&address| self.peek(address) == MAGIC as u64).unwrap() + 8 * word as u64
    }
}

impl Drop for Subject {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
    }
}
