//! `s2alloc profile`: which stacks hold a running process's memory.

mod accounts;
mod files;
mod pprof;
mod proto;
mod stacks;
mod top;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::SystemTime;

use clap::{Args, ValueHint};

use crate::failure::{Cause, Failure};
use crate::live::{self, Process, parse_id};
use crate::symbols::DebugDirs;
use accounts::Ledger;
use stacks::Stacks;

pub const HELP: &str = "The process must have been started with heap_profile=on in S2ALLOC_OPTIONS. It is neither\n\
                        stopped nor signalled. Its memory is read through /proc, which takes the right to ptrace it.";

const TOP: usize = 10;

#[derive(Args)]
pub struct Profile {
    /// Write the whole profile in pprof's format instead; - is standard output
    #[arg(short, long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    output: Option<PathBuf>,
    /// Print this many stacks (10)
    #[arg(short = 'n', long, value_name = "TOP", conflicts_with = "output")]
    top: Option<usize>,
    #[command(flatten)]
    folders: DebugDirs,
    /// The process
    #[arg(value_name = "PID", value_parser = parse_id)]
    process: u32,
}

impl Profile {
    pub fn perform(self) -> Result<ExitCode, Failure> {
        let read = |process: Process| Ok((Ledger::read(&process, &live::find(&process)?)?, SystemTime::now(), process));
        let (ledger, time, process) =
            Process::open(self.process).and_then(read).map_err(|trouble| trouble.of(self.process))?;
        let stacks = Stacks::name(&process, &ledger, self.folders);
        let Some(file) = self.output else {
            live::print(top::text(&process, ledger.interval, &stacks, self.top.unwrap_or(TOP)))?;
            return Ok(ExitCode::SUCCESS);
        };
        let unwritten = |error| Failure::new(Cause::Setup, format!("cannot write {}: {error}", file.display()));
        let contents = pprof::encode(&ledger, &stacks, time).map_err(unwritten)?;
        if file == Path::new("-") {
            live::print(contents)?;
        } else {
            fs::write(&file, contents).map_err(unwritten)?;
        }
        Ok(ExitCode::SUCCESS)
    }
}
