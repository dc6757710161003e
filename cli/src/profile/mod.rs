//! `s2alloc profile`: which stacks hold the memory of a running process, or held that of a program which has ended.

mod accounts;
mod files;
mod flame;
mod program;
mod top;

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::SystemTime;

use clap::{Args, ValueEnum, ValueHint};
use s2alloc_symbols::profile::{Estimate, Figures, Ledger, Module, Stacks, encode};
use s2alloc_symbols::{Place, Symbols};

use crate::failure::{Failure, cannot, warn};
use crate::faults::DebugDirs;
use crate::launch::Program;
use crate::live::{self, Process, parse_id};
use crate::text::one_line;

pub const HELP: &str = "A running process must be sampling: start it with heap_profile=on in S2ALLOC_OPTIONS, or have it\n\
                        call s2alloc_start_heap_profile. It is neither stopped nor signalled. Its memory is read\n\
                        through /proc, which takes the right to ptrace it.\n\n\
                        A program after -- is run to its end, with its children, and the exit status is its own.";

/// What a stack is ranked by.
#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Measure {
    /// What was live when the most was
    Peak,
    /// What is live, or was at the end
    Live,
    /// All that was allocated
    Allocated,
    /// What was freed within a millisecond
    ShortLived,
}

impl Measure {
    fn of(self, figures: &Figures) -> Estimate {
        match self {
            Self::Peak => figures.peak,
            Self::Live => figures.live,
            Self::Allocated => figures.allocated,
            Self::ShortLived => figures.short_lived,
        }
    }

    /// Short-lived blocks cost by their number, and the others by their bytes.
    fn weight(self, figures: &Figures) -> u64 {
        if self == Self::ShortLived { self.of(figures).blocks() } else { self.of(figures).bytes }
    }
}

#[derive(Args)]
#[command(override_usage = "s2alloc profile [OPTIONS] <PID>\n       s2alloc profile [OPTIONS] -- <PROGRAM>...")]
pub struct Profile {
    /// Write the whole profile in pprof's format instead; - is standard output
    #[arg(short, long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    output: Option<PathBuf>,
    /// Write a flame graph as SVG instead; - is standard output
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    flamegraph: Option<PathBuf>,
    /// Print this many stacks (10; for a program, 5 of each measure)
    #[arg(short = 'n', long, value_name = "TOP", conflicts_with = "output")]
    top: Option<usize>,
    /// For a program, show only this; a flame graph shows the peak unless told otherwise
    #[arg(long, conflicts_with = "process")]
    measure: Option<Measure>,
    /// For a program, sample one block in about so many bytes, such as 64k, and not every block
    #[arg(long, value_name = "SIZE", conflicts_with = "process")]
    interval: Option<String>,
    #[command(flatten)]
    folders: DebugDirs,
    /// The process
    #[arg(value_name = "PID", value_parser = parse_id, required_unless_present = "program", conflicts_with = "program")]
    process: Option<u32>,
    /// The program and its arguments
    #[arg(value_name = "PROGRAM", last = true)]
    program: Vec<OsString>,
}

fn save(file: &Path, contents: std::io::Result<Vec<u8>>) -> Result<(), Failure> {
    let unwritten = || cannot(format!("write {}", file.display()));
    let contents = contents.map_err(unwritten())?;
    if file == Path::new("-") {
        live::print(contents).map(drop)
    } else {
        fs::write(file, contents).map_err(unwritten())
    }
}

impl Profile {
    pub fn perform(self) -> Result<ExitCode, Failure> {
        let Some(id) = self.process else { return self.run_program() };
        let read = |process: Process| Ok((accounts::read(&process, &live::find(&process)?)?, process));
        let (ledger, process) = Process::open(id).and_then(read).map_err(|trouble| trouble.of(id))?;
        let title = format!("{}, process {id}", process.name);
        let text = |stacks: &Stacks| top::of_process(&title, &ledger, stacks, self.top.unwrap_or(10));
        self.show(&ledger, |module| files::locate(&process, module), (&title, Measure::Live), text)?;
        Ok(ExitCode::SUCCESS)
    }

    fn run_program(&self) -> Result<ExitCode, Failure> {
        // A bad path is better found before a long run than after it.
        for file in self.output.iter().chain(&self.flamegraph) {
            save(file, Ok(Vec::new()))?;
        }
        let program = Program::new(self.program.clone());
        let (ledger, status) = program::run(&program, self.interval.as_deref())?;
        let title = one_line(program.line().as_bytes());
        let measures = self.measure.as_ref().map_or(Measure::value_variants(), std::slice::from_ref);
        let text = |stacks: &Stacks| top::of_program(&title, &ledger, stacks, measures, self.top.unwrap_or(5));
        let locate =
            |module: &Module| Place { module: module.path.clone(), edition: module.build_id.clone(), offset: 0 };
        self.show(&ledger, locate, (&title, measures[0]), text)?;
        Ok(status)
    }

    fn show(
        &self,
        ledger: &Ledger,
        locate: impl Fn(&Module) -> Place,
        (title, measure): (&str, Measure),
        text: impl FnOnce(&Stacks) -> String,
    ) -> Result<(), Failure> {
        let (time, mut symbols) = (SystemTime::now(), Symbols::new(self.folders.folders.clone()));
        let stacks = Stacks::name(ledger, locate, &mut symbols);
        for module in symbols.changed().map(|module| one_line(module.as_os_str().as_encoded_bytes())) {
            warn(format_args!("{module} has been replaced since it was loaded; give its old build with --debug-dir"));
        }
        self.output.iter().try_for_each(|file| save(file, encode(ledger, &stacks, time)))?;
        self.flamegraph.iter().try_for_each(|file| save(file, flame::svg(title, &stacks, measure)))?;
        if self.top.is_some() || self.output.is_none() && self.flamegraph.is_none() {
            live::print(text(&stacks))?;
        }
        Ok(())
    }
}
