//! `s2alloc check`: runs a program under every check, and sums up what its processes reported.

mod child;
mod logs;

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{ExitCode, ExitStatus};

use clap::Args;
use serde::Serialize;

use crate::failure::{Cause, Failure};
use crate::faults::{Review, Suppressions, Verdict, json, print};
use crate::launch::Program;
use crate::settings::Choices;
use crate::symbols::Symbols;
use child::Relay;
use logs::Folder;

const PRESETS: &str = "strict,trace,verify,on_error=log,guard_budget=8192,watchpoints,mismatch,crashes";
/// The exit status when there was a fault. Few programs use it, and shells do not.
const FAULTS_FOUND: u8 = 99;

/// The part of the help that says what is run, and how it ends.
pub fn help() -> String {
    format!(
        "Unless changed, the options are\n  {PRESETS}\n\
         The faults are printed to standard error when the program ends. The exit status is {FAULTS_FOUND} if there\n\
         was any but a crash, and otherwise the program's own."
    )
}

/// The subcommand's arguments.
#[derive(Args)]
pub struct Check {
    /// Also list the blocks that nothing points to at exit
    #[arg(long)]
    leaks: bool,
    /// Guard every block, whatever memory that takes
    #[arg(long)]
    guard_all: bool,
    /// Examine only the programs with these names, which are joined by commas and may hold *
    #[arg(long, value_name = "NAMES")]
    only: Vec<OsString>,
    /// Do not examine the programs with these names
    #[arg(long, value_name = "NAMES")]
    except: Vec<OsString>,
    #[command(flatten)]
    review: Review,
    #[command(flatten)]
    choices: Choices,
    #[command(flatten)]
    program: Program,
}

/// The fields of the JSON that tell how the run ended.
#[derive(Serialize)]
struct Ending {
    status: Option<i32>,
    signal: Option<i32>,
    missed: bool,
}

/// A crash alone is not one of the heap's faults: a test may mean to die.
fn has_heap_fault(verdict: &Verdict) -> bool {
    verdict.faults.iter().any(|finding| !finding.is_crash())
}

/// What is printed. Of a program that did nothing wrong, it is nothing.
fn text(mut lines: Vec<String>, verdict: &Verdict, missed: bool, status: ExitStatus) -> String {
    lines.extend(print::faults(verdict));
    if missed {
        lines
            .push("s2alloc: a fault could not be recorded; its report went to its own process's standard error".into());
    }
    if has_heap_fault(verdict) {
        lines.push(format!("s2alloc: {}; the program ended with {status}", print::summary(&verdict.faults)));
    } else if !missed && (status.signal().is_some() || !verdict.faults.is_empty()) {
        let other = if verdict.suppressed.is_empty() { "" } else { "other " };
        lines.push(format!("s2alloc: no {other}fault was found in the heap; the program ended with {status}"));
    }
    print::text(&lines)
}

fn cannot(action: &str, error: &io::Error) -> Failure {
    Failure::new(Cause::Setup, format!("cannot {action}: {error}"))
}

fn cannot_write(path: &Path) -> impl Fn(io::Error) -> Failure {
    move |error| cannot(&format!("write {}", path.display()), &error)
}

impl Check {
    /// The options that the flags stand for.
    fn options(&self) -> impl Iterator<Item = OsString> {
        let switches = [(self.leaks, "leaks=on"), (self.guard_all, "guard_budget=all")];
        let switches = switches.into_iter().filter(|&(is_on, _)| is_on).map(|(_, option)| option.into());
        // In quotes, a program that is called `trace` is not taken for an option.
        let names = [("only=\"", &self.only), ("except=\"", &self.except)].into_iter().flat_map(|(start, lists)| {
            lists.iter().map(|list| [OsStr::new(start), list, OsStr::new("\"")].into_iter().collect())
        });
        switches.chain(names)
    }

    /// Runs the program to its end, and prints its faults.
    pub fn perform(self) -> Result<ExitCode, Failure> {
        let suppressions = Suppressions::read(&self.review.suppressions)?;
        let folder = Folder::new().map_err(|error| cannot("make a folder for the reports", &error))?;
        let mut settings = self.choices.settle(PRESETS);
        self.options().chain([folder.option()]).for_each(|option| settings.add(option));
        let mut command = self.program.command(&settings.checked()?)?;
        // A bad path is better found before a long run than after it.
        let json = self.review.json.as_deref().map(|path| Ok((File::create(path).map_err(cannot_write(path))?, path)));
        let json = json.transpose()?;

        let relay = Relay::start(&mut command).map_err(|error| self.program.did_not_start(&error))?;
        let status = relay.wait().map_err(|error| cannot("wait for the program", &error))?;
        let mut logs = folder.read().map_err(|error| cannot("read the reports", &error))?;
        let mut symbols = Symbols::new(self.review.debug_dirs);
        let verdict = Verdict::new(logs.reports, &mut symbols, &suppressions);
        logs.notes.extend(symbols.changed().map(|path| {
            format!("s2alloc: warning: {path:?} is no longer the file that ran, so its frames are only offsets")
        }));

        // With standard error gone, the status and the JSON still tell.
        let _ = io::stderr().write_all(text(logs.notes, &verdict, logs.missed, status).as_bytes());
        if let Some((file, path)) = json {
            let ending = Ending { status: status.code(), signal: status.signal(), missed: logs.missed };
            json::write(file, &verdict, ending).map_err(cannot_write(path))?;
        }
        let own = status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1);
        Ok(ExitCode::from(if has_heap_fault(&verdict) || logs.missed { FAULTS_FOUND } else { own as u8 }))
    }
}
