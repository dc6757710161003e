//! `s2alloc check`: runs a program under every check, and sums up what its processes reported.

mod child;
mod finding;
mod logs;
mod print;

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::{Args, ValueHint};

use crate::failure::{Cause, Failure};
use crate::launch::Program;
use crate::settings::Choices;
use crate::symbols::{DebugDirs, Symbols};
use child::Relay;
use logs::Folder;

const PRESETS: &str = "strict,trace,verify,on_error=log";
/// The exit status when there was a fault. Few programs use it, and shells do not.
const FAULTS_FOUND: u8 = 99;

/// The part of the help that says what is run, and how it ends.
pub const HELP: &str = "The options are strict,trace,verify,on_error=log unless changed. The faults are printed to\n\
                        standard error when the program ends. The exit status is 99 if there was any, and otherwise\n\
                        the program's own.";

/// The subcommand's arguments.
#[derive(Args)]
pub struct Check {
    /// Also write the faults to FILE, as JSON
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    json: Option<PathBuf>,
    #[command(flatten)]
    debug_dirs: DebugDirs,
    #[command(flatten)]
    choices: Choices,
    #[command(flatten)]
    program: Program,
}

fn cannot(action: &str, error: &io::Error) -> Failure {
    Failure::new(Cause::Setup, format!("cannot {action}: {error}"))
}

fn cannot_write(path: &Path) -> impl Fn(io::Error) -> Failure {
    move |error| cannot(&format!("write {}", path.display()), &error)
}

impl Check {
    /// Runs the program to its end, and prints its faults.
    pub fn perform(self) -> Result<ExitCode, Failure> {
        let folder = Folder::new().map_err(|error| cannot("make a folder for the reports", &error))?;
        let mut settings = self.choices.settle(PRESETS);
        settings.add(folder.option());
        let mut command = self.program.command(&settings.checked()?)?;
        // A bad path is better found before a long run than after it.
        let json = self.json.as_deref().map(|path| Ok((File::create(path).map_err(cannot_write(path))?, path)));
        let json = json.transpose()?;

        let relay = Relay::start(&mut command).map_err(|error| self.program.did_not_start(&error))?;
        let status = relay.wait().map_err(|error| cannot("wait for the program", &error))?;
        let mut logs = folder.read().map_err(|error| cannot("read the reports", &error))?;
        let mut symbols = Symbols::new(self.debug_dirs);
        let findings = finding::merge(logs.reports, &mut symbols);
        logs.notes.extend(symbols.changed().map(|path| {
            format!("s2alloc: warning: {path:?} is no longer the file that ran, so its frames are only offsets")
        }));

        // With standard error gone, the status and the JSON still tell.
        let _ = io::stderr().write_all(print::text(&logs.notes, &findings, logs.missed, status).as_bytes());
        if let Some((file, path)) = json {
            print::json(file, &findings, logs.missed, status).map_err(cannot_write(path))?;
        }
        let own = status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1);
        Ok(ExitCode::from(if findings.is_empty() && !logs.missed { own as u8 } else { FAULTS_FOUND }))
    }
}
