//! The command's own errors and warnings, and its exit statuses, which follow those of `env`.

use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;

/// Why the command could not do its work. The number is its exit status.
#[derive(Clone, Copy, Debug)]
pub enum Cause {
    /// A bad option. clap uses the same status.
    Usage = 2,
    /// Anything else on our side, such as a missing library.
    Setup = 125,
    /// The program is there, but cannot be run.
    CannotRun = 126,
    /// There is no such program.
    NotFound = 127,
}

/// An error that ends the command.
#[derive(Debug)]
pub struct Failure {
    cause: Cause,
    message: String,
}

impl Failure {
    /// Each line of `message` is printed as an error of its own.
    pub fn new(cause: Cause, message: impl Display) -> Self {
        Self { cause, message: message.to_string() }
    }

    /// Prints the error, and gives the exit status.
    pub fn report(self) -> ExitCode {
        self.message.lines().for_each(|line| say("error", line));
        ExitCode::from(self.cause as u8)
    }
}

/// Makes an error into the failure to do `action`.
pub fn cannot(action: impl Display) -> impl FnOnce(io::Error) -> Failure {
    move |error| Failure::new(Cause::Setup, format!("cannot {action}: {error}"))
}

/// Prints a warning.
pub fn warn(message: impl Display) {
    say("warning", message);
}

fn say(level: &str, message: impl Display) {
    // With standard error gone there is nobody to tell, and the program should still run.
    let _ = io::stderr().write_all(format!("s2alloc: {level}: {message}\n").as_bytes());
}
