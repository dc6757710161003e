//! Makes the command that runs a program on s2alloc.

use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind};
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitCode, ExitStatus};

use clap::{Args, ValueHint};
use s2alloc::internal::VARIABLE;

use crate::failure::{Cause, Failure, warn};
use crate::settings::Settings;
use crate::text::escaped;
use crate::{inspect, library};

/// The end of the command line.
#[derive(Args)]
pub struct Program {
    /// The program and its arguments
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    #[arg(value_hint = ValueHint::CommandWithArguments)]
    words: Vec<OsString>,
}

impl Program {
    /// There is at least one word.
    pub fn new(words: Vec<OsString>) -> Self {
        Self { words }
    }

    /// The program as it was named.
    pub fn name(&self) -> &OsStr {
        &self.words[0]
    }

    pub fn words(&self) -> &[OsString] {
        &self.words
    }

    /// Its words as one line of text.
    pub fn line(&self) -> String {
        escaped(self.words.join(OsStr::new(" ")).as_encoded_bytes()).into()
    }

    /// The program with the library preloaded and `settings` in force. Warns of what would keep s2alloc out of it.
    pub fn command(&self, settings: &Settings) -> Result<Command, Failure> {
        let mut command = Command::new(self.name());
        command.args(&self.words[1..]);
        // This also makes it start through `execvp`, which gives a script without `#!` to the shell.
        s2alloc_inspect::hand_on_inheritance!(&mut command);
        library::preload(&mut command, &library::find()?)?;
        if !settings.list.is_empty() {
            command.env(VARIABLE, &settings.list);
        }
        self.obstacles().into_iter().for_each(warn);
        Ok(command)
    }

    /// A sentence for each thing that would keep s2alloc out of it.
    pub fn obstacles(&self) -> Vec<String> {
        let Some(executable) = inspect::executable(self.name()) else { return Vec::new() };
        inspect::obstacles(&executable).iter().map(|obstacle| format!("{} {obstacle}", executable.display())).collect()
    }

    /// The failure for an error from starting [`Program::command`].
    pub fn did_not_start(&self, error: &io::Error) -> Failure {
        let cause = if error.kind() == ErrorKind::NotFound { Cause::NotFound } else { Cause::CannotRun };
        Failure::new(cause, format!("cannot run {}: {error}", self.name().display()))
    }
}

/// The exit status that a shell would give for a program that ended so.
pub fn exit_code(status: ExitStatus) -> ExitCode {
    ExitCode::from(status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8)
}
