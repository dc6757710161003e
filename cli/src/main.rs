//! The `s2alloc` command: its command line, and how it ends.
#![forbid(unsafe_code)]

mod cc;
mod check;
mod failure;
mod faults;
mod generate;
mod inspect;
mod launch;
mod library;
mod listing;
mod live;
mod machine_code;
mod profile;
mod relay;
mod settings;
mod stats;
mod symbolize;
mod temporary;
mod text;

use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use failure::{Cause, Failure};
use launch::Program;
use settings::Choices;

/// Runs unmodified programs on s2alloc, a hardened memory allocator.
#[derive(Parser)]
#[command(name = "s2alloc", version = concat!(env!("CARGO_PKG_VERSION"), " (", env!("S2ALLOC_COMMIT"), ")"))]
struct Arguments {
    /// CTest gives this flag of `check` first.
    #[arg(long, value_name = "FILE", hide = true)]
    log_file: Option<PathBuf>,
    #[command(subcommand)]
    action: Action,
}

#[derive(Subcommand)]
enum Action {
    /// Run a program, and its children, on s2alloc
    #[command(after_long_help = format!("{}\n{}", listing::keys_help(), library::HELP))]
    Run {
        #[command(flatten)]
        choices: Choices,
        #[command(flatten)]
        program: Program,
    },
    /// Run a program and its children under every check, and name the source lines of each fault
    #[command(after_help = check::help())]
    Check(check::Check),
    /// Print each distinct fault in logs once, with its count and its source lines
    #[command(after_help = symbolize::HELP)]
    Symbolize(symbolize::Symbolize),
    /// Print the heap's figures of running processes
    #[command(after_help = stats::HELP)]
    Stats(stats::Stats),
    /// Print the stacks that hold most of the heap of a process or a program, or write them for pprof
    #[command(after_help = profile::HELP)]
    Profile(profile::Profile),
    #[command(flatten)]
    Compile(cc::Compile),
    /// List each option with its meaning and the value in force
    Options {
        #[command(flatten)]
        choices: Choices,
    },
    /// Write the manual page and the completions into a folder
    #[command(hide = true)]
    Generate { folder: PathBuf },
}

fn perform(Arguments { log_file, action }: Arguments) -> Result<ExitCode, Failure> {
    match action {
        Action::Check(check) => check.perform(log_file.as_deref()),
        _ if log_file.is_some() => Err(Failure::new(Cause::Usage, "--log-file is a flag of `s2alloc check`")),
        Action::Run { choices, program } => {
            let settings = choices.settle("").checked()?;
            let error = program.command(&settings)?.exec();
            Err(program.did_not_start(&error))
        }
        Action::Symbolize(symbolize) => symbolize.perform(),
        Action::Stats(stats) => stats.perform(),
        Action::Profile(profile) => profile.perform(),
        Action::Compile(compile) => compile.perform(),
        Action::Options { choices } => {
            let settings = choices.settle("");
            listing::print(&settings.options)?;
            settings.checked().map(|_| ExitCode::SUCCESS)
        }
        Action::Generate { folder } => generate::write(&Arguments::command(), &folder)
            .map(|()| ExitCode::SUCCESS)
            .map_err(|error| Failure::new(Cause::Setup, format!("cannot write to {}: {error}", folder.display()))),
    }
}

fn main() -> ExitCode {
    let as_compiler =
        cc::Compile::invoked().map(|compile| Arguments { log_file: None, action: Action::Compile(compile) });
    perform(as_compiler.unwrap_or_else(Arguments::parse)).unwrap_or_else(Failure::report)
}
