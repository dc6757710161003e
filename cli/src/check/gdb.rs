//! Running the program in gdb, which must not itself be examined.

use std::env;
use std::ffi::OsString;
use std::process::Command;

use s2alloc::internal::VARIABLE;

use crate::failure::{Cause, Failure};
use crate::launch::Program;
use crate::settings::Settings;

/// The library stops the program by itself, at a crash too, and uses signals for its own ends.
const SCRIPT: [&str; 4] = [
    r#"set exec-wrapper "$S2ALLOC_COMMAND" run --"#,
    "set startup-with-shell on",
    "pipe handle all nostop noprint pass | cat >/dev/null",
    "run",
];

/// gdb, about to start the program through `s2alloc run`.
pub fn command(program: &Program, settings: &Settings) -> Result<Command, Failure> {
    let missing = || Failure::new(Cause::Setup, "--gdb needs gdb, which is not in PATH");
    let mut gdb = Command::new(which::which("gdb").map_err(|_| missing())?);
    gdb.arg("-q").args(SCRIPT.iter().flat_map(|line| ["-ex", line])).arg("--args").args(program.words());
    let own = env::current_exe().map_or_else(|_| OsString::from("s2alloc"), Into::into);
    gdb.env("S2ALLOC_COMMAND", own).env(VARIABLE, &settings.list);
    s2alloc_inspect::hand_on_inheritance!(&mut gdb);
    Ok(gdb)
}
