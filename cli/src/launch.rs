//! Makes the command that runs a program on s2alloc.

use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind};
use std::process::Command;

use clap::{Args, ValueHint};
use s2alloc::internal::VARIABLE;

use crate::failure::{Cause, Failure, warn};
use crate::settings::Settings;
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
    /// The program as it was named.
    pub fn name(&self) -> &OsStr {
        &self.words[0]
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
        if let Some(executable) = inspect::executable(self.name()) {
            for obstacle in inspect::obstacles(&executable) {
                warn(format_args!("{} {obstacle}", executable.display()));
            }
        }
        Ok(command)
    }

    /// The failure for an error from starting [`Program::command`].
    pub fn did_not_start(&self, error: &io::Error) -> Failure {
        let cause = if error.kind() == ErrorKind::NotFound { Cause::NotFound } else { Cause::CannotRun };
        Failure::new(cause, format!("cannot run {}: {error}", self.name().display()))
    }
}
