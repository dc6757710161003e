//! Finds clang, checks its version, and asks it what a command line would do.

use std::env;
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use super::response;
use crate::failure::{Cause, Failure};

const OVERRIDE: &str = "S2ALLOC_CLANG";
/// A plugin fits one major version of LLVM.
const MAJOR: &str = "19";
/// The sanitizers that replace `malloc`.
const RIVALS: [&str; 6] = ["address", "hwaddress", "leak", "memory", "scudo", "thread"];

/// The compiler, for C or for C++.
pub struct Clang {
    program: PathBuf,
    mode: &'static str,
}

impl Clang {
    /// `mode` is the flag that chooses the language.
    pub fn find(mode: &'static str) -> Result<Self, Failure> {
        let program = match env::var_os(OVERRIDE).filter(|named| !named.is_empty()) {
            Some(named) => {
                which::which(&named).map_err(|_| format!("{OVERRIDE} names no program: {}", named.display()))
            }
            None => which::which(format!("clang-{MAJOR}"))
                .or_else(|_| which::which("clang"))
                .map_err(|_| format!("cannot find clang-{MAJOR}: install it, or set {OVERRIDE}")),
        };
        let program = program.map_err(|message| Failure::new(Cause::NotFound, message))?;
        if program.canonicalize().is_ok_and(|real| env::current_exe().is_ok_and(|own| own == real)) {
            let message = format!("{} is this command, and {OVERRIDE} must name clang {MAJOR}", program.display());
            return Err(Failure::new(Cause::Setup, message));
        }
        Ok(Self { program, mode })
    }

    fn did_not_start(&self, error: &io::Error) -> Failure {
        Failure::new(Cause::CannotRun, format!("cannot run {}: {error}", self.program.display()))
    }

    /// All that it prints.
    fn ask(&self, words: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Result<String, Failure> {
        let output = Command::new(&self.program).args(words).stdin(Stdio::null()).output();
        let output = output.map_err(|error| self.did_not_start(&error))?;
        Ok(String::from_utf8_lossy(&[output.stderr, output.stdout].concat()).into())
    }

    /// What it would run for these arguments. Only clang knows all of its flags, so it is asked.
    pub fn jobs<'a>(&self, words: impl Iterator<Item = &'a OsString>) -> Result<Jobs, Failure> {
        let ours = [self.mode, "-###"].map(OsStr::new);
        let answer = self.ask(ours.into_iter().chain(words.map(OsString::as_os_str)))?;
        // Flags such as `--help` end it before it gives its version.
        let found = match version(&answer) {
            None => version(&self.ask(["--version"])?),
            found => found,
        };
        if found.as_ref().and_then(|found| found.split('.').next()) != Some(MAJOR) {
            let what = found.map_or("not clang".into(), |found| format!("clang {found}"));
            let advice = format!("install clang-{MAJOR}, or name it in {OVERRIDE}");
            let message = format!("{} is {what}, and the plugin needs clang {MAJOR}: {advice}", self.program.display());
            return Err(Failure::new(Cause::Setup, message));
        }
        let target = answer.lines().find_map(|line| line.strip_prefix("Target: ")).unwrap_or_default().into();
        let jobs = answer.lines().filter(|line| line.trim_start().starts_with('"'));
        Ok(Jobs { target, words: jobs.flat_map(|job| response::split(job.as_bytes())).collect() })
    }

    /// Returns only if clang cannot start.
    pub fn exec<'a>(&self, words: impl Iterator<Item = &'a OsString>) -> Failure {
        self.did_not_start(&Command::new(&self.program).arg(self.mode).args(words).exec())
    }
}

fn version(answer: &str) -> Option<String> {
    Some(answer.split_once("clang version ")?.1.split_whitespace().next()?.into())
}

/// The commands that clang would run.
pub struct Jobs {
    /// The triple that they are for.
    pub target: String,
    words: Vec<OsString>,
}

impl Jobs {
    /// Whether any of them has this argument.
    pub fn have(&self, argument: &str) -> bool {
        self.words.iter().any(|word| word == argument)
    }

    /// A flag by which the program would get another `malloc`.
    pub fn rival_flag(&self) -> Option<String> {
        let profiles =
            |word: &OsString| word.to_str().is_some_and(|word| word.split('=').next() == Some("-fmemory-profile"));
        // At the link, only its library shows it.
        let links_profiler = |word: &OsString| word.to_string_lossy().contains("clang_rt.memprof");
        if self.words.iter().any(|word| profiles(word) || links_profiler(word)) {
            return Some("-fmemory-profile".into());
        }
        let lists = self.words.iter().filter_map(|word| word.to_str()?.strip_prefix("-fsanitize="));
        lists
            .flat_map(|list| list.split(','))
            .find(|name| RIVALS.contains(name))
            .map(|name| format!("-fsanitize={name}"))
    }
}
