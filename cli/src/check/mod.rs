//! `s2alloc check`: runs a program under every check, prints what its processes report, and sums that up.

mod console;
mod coverage;
mod folder;
mod gdb;
mod judge;
mod junit;
mod outputs;
mod record;
mod sarif;

use std::ffi::{OsStr, OsString};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{ExitCode, ExitStatus};
use std::time::{Duration, Instant};

use clap::{Args, ValueHint};
use s2alloc::internal::Key;
use s2alloc::internal::check_folder::coverage::{BREAKS, WORDS};
use s2alloc_symbols::Symbols;

use crate::failure::{Cause, Failure, cannot};
use crate::faults::{Finding, Review, Suppressions, Verdict, print};
use crate::launch::{Program, exit_code};
use crate::relay::Relay;
use crate::settings::{Choices, Settings};
use crate::text::listed;
use console::Console;
use coverage::{Asked, Coverage, Named};
use folder::Folder;
use judge::Judge;
use outputs::{Ending, Format, Output, Outputs};

const PRESETS: &str = "strict,trace,verify,on_error=log,guard_budget=8192,watchpoints,mismatch,crashes,buffers,bounds";
/// The exit status when there was a fault. Few programs use it, and shells do not.
const FAULTS_FOUND: u8 = 99;
/// The files for tools are written at most so often while the program runs.
const REWRITE_PACE: Duration = Duration::from_secs(1);
const MISSED: &str = "a fault could not be recorded; its report went to its own process's standard error";

/// The part of the help that says what is run, and how it ends.
pub fn help() -> String {
    format!(
        "Unless changed, the options are\n  {PRESETS}\n\
         Each fault is printed to standard error when it is first seen. The exit status is {FAULTS_FOUND} if there was\n\
         any but a crash, 125 if the program could not be examined, and otherwise the program's own.\n\
         In the name of a file to write, %p stands for this command's process ID."
    )
}

/// The subcommand's arguments.
#[derive(Args)]
pub struct Check {
    /// Also list the blocks that nothing points to when a process ends
    #[arg(long)]
    leaks: bool,
    /// Guard every block, whatever memory that takes
    #[arg(long)]
    guard_all: bool,
    /// Run the program in gdb, and stop at each fault
    #[arg(long)]
    gdb: bool,
    /// Examine only the programs with these names, which are joined by commas and may hold *
    #[arg(long, value_name = "NAMES")]
    only: Vec<OsString>,
    /// Do not examine the programs with these names
    #[arg(long, value_name = "NAMES")]
    except: Vec<OsString>,
    /// Print to FILE and not to standard error, in a form that CTest reads as valgrind's
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    log_file: Option<PathBuf>,
    /// Also write the faults to FILE, as JUnit's XML
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    junit: Option<PathBuf>,
    /// Also write the faults to FILE, as SARIF
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    sarif: Option<PathBuf>,
    #[command(flatten)]
    review: Review,
    #[command(flatten)]
    choices: Choices,
    #[command(flatten)]
    program: Program,
}

/// A crash alone is not one of the heap's faults: a test may mean to die.
fn has_heap_fault(verdict: &Verdict) -> bool {
    verdict.faults().iter().any(|finding| !finding.is_crash())
}

/// A line for a fault that came again after it had been printed.
fn repeats(finding: &Finding) -> String {
    let place = finding.place().map(|frame| format!(" in {frame}")).unwrap_or_default();
    let mut line = format!("s2alloc: the {}{place} was {}", finding.kind, print::seen(finding));
    if finding.witnesses.commands.len() > 1 {
        line += &format!("; by {}", listed(finding.witnesses.commands.iter().map(|command| format!("`{command}`"))));
    }
    line
}

/// Of a program that did nothing wrong, and was examined in full, there is none.
fn last_line(verdict: &Verdict, ending: &Ending, status: ExitStatus) -> Option<String> {
    let (faults, coverage) = (verdict.faults(), &ending.coverage);
    let mut clauses = Vec::from_iter(ending.missed.then(|| MISSED.into()));
    if has_heap_fault(verdict) {
        clauses.push(print::summary(&faults));
    } else if !ending.missed && !coverage.is_blind() {
        (status.signal().is_some() || !faults.is_empty() || !coverage.gaps.is_empty()).then_some(())?;
        clauses.push(format!(
            "no {}fault was found in the heap",
            if verdict.suppressed().is_empty() { "" } else { "other " }
        ));
    }
    clauses.push(format!("the program ended with {status}"));
    clauses.extend(coverage.clauses());
    Some(format!("s2alloc: {}", clauses.join("; ")))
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

    fn asked(&self, settings: &Settings) -> Asked {
        let is_set = |key| settings.is_set(key);
        Asked {
            leaks: is_set(Key::Leaks),
            guard_all: self.guard_all,
            is_choosy: (is_set(Key::Only) || is_set(Key::Except)) && self.program.obstacles().is_empty(),
        }
    }

    /// Runs the program to its end, and prints its faults. CTest gives its `log_file` before the subcommand.
    pub fn perform(self, log_file: Option<&Path>) -> Result<ExitCode, Failure> {
        let verdict = Verdict::new(Suppressions::read(&self.review.suppressions)?);
        let mut folder = Folder::new().map_err(cannot("make a folder for the reports"))?;
        let mut settings = self.choices.settle(PRESETS);
        self.options().chain([folder.option()]).for_each(|option| settings.add(option));
        let settings = settings.checked()?;
        let (mut command, asked) = (self.program.command(&settings)?, self.asked(&settings));
        if self.gdb {
            command = gdb::command(&self.program, &settings)?;
            folder.coverage.set(BREAKS, 1);
        }
        let names = [(Format::Json, &self.review.json), (Format::Junit, &self.junit), (Format::Sarif, &self.sarif)];
        let outputs = Outputs::create(names.map(|(format, name)| (format, name.as_deref())), self.program.line())?;
        let log = self.log_file.as_deref().or(log_file).map(Output::create).transpose()?;
        let (symbols, console) =
            (Symbols::new(self.review.debug_dirs.folders), log.map_or(Console::Stderr, Console::Log));
        let mut judge = Judge::new(verdict, symbols, console, self.review.gen_suppressions);

        let mut relay = Relay::start(&mut command).map_err(|error| self.program.did_not_start(&error))?;
        let (mut is_stale, mut last_write) = (false, None::<Instant>);
        let mut keep_up = || {
            is_stale |= judge.poll(&mut folder);
            if is_stale && last_write.is_none_or(|last| last.elapsed() > REWRITE_PACE) {
                let unfinished = Ending { trouble: Some("the check was cut off".into()), ..Ending::default() };
                // A failure will show again at the end.
                let _ = outputs.write(&judge.verdict, &unfinished, false);
                (is_stale, last_write) = (false, Some(Instant::now()));
            }
        };
        let status = relay.wait(&mut keep_up).map_err(cannot("wait for the program"))?;
        let still_running = relay.wait_for_orphans(&mut keep_up);
        judge.finish(&mut folder);

        let still_running = still_running.iter().map(|(process, command)| Named::new(*process, command)).collect();
        let coverage = Coverage::new(&folder.coverage.words(WORDS), &asked, still_running);
        let missed = folder.has_missed(judge.has_reports());
        let is_unexamined = coverage.is_blind() && !asked.is_choosy && !judge.has_reports();
        let trouble =
            missed.then(|| MISSED.into()).or_else(|| coverage.gaps.first().filter(|_| is_unexamined).cloned());
        let ending = Ending {
            status: status.code(),
            signal: status.signal(),
            missed: missed || judge.has_unread,
            coverage,
            trouble,
        };
        let Judge { verdict, console, .. } = judge;
        let has_fault = has_heap_fault(&verdict) || ending.missed;

        let repeated = verdict.faults().into_iter().filter(|finding| finding.count > 1).map(repeats);
        console.print(&repeated.chain(print::totals(&verdict)).collect::<Vec<_>>());
        last_line(&verdict, &ending, status).inspect(|line| console.conclude(line, has_fault || is_unexamined));
        outputs.write(&verdict, &ending, true)?;
        Ok(match () {
            () if has_fault => FAULTS_FOUND.into(),
            () if is_unexamined => (Cause::Setup as u8).into(),
            () => exit_code(status),
        })
    }
}
