//! From reports to distinct faults with source lines, for `check` and `symbolize`.

pub mod facts;
mod finding;
pub mod json;
pub mod print;
mod report;
pub mod stacks;
mod suppressions;
mod verdict;

use std::fs;
use std::path::PathBuf;

use clap::builder::{PathBufValueParser, TypedValueParser};
use clap::{Args, ValueHint};

pub use finding::Finding;
pub use report::{Origin, Report, Witnesses};
pub use stacks::Stacks;
pub use suppressions::Suppressions;
pub use verdict::{Ruling, Verdict, rank};

/// Where else to look for debug information.
#[derive(Args, Default)]
pub struct DebugDirs {
    /// Also look anywhere under DIR for debug files, by their build IDs; may be repeated
    #[arg(long = "debug-dir", value_name = "DIR", value_hint = ValueHint::DirPath)]
    #[arg(value_parser = PathBufValueParser::new().try_map(|path| fs::read_dir(&path).map(|_| path)))]
    pub folders: Vec<PathBuf>,
}

/// The arguments that say what is made of the reports.
#[derive(Args)]
pub struct Review {
    /// Also write the faults to FILE, as JSON
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    pub json: Option<PathBuf>,
    /// Leave out the faults that FILE names, in our form, LeakSanitizer's or valgrind's; may be repeated
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    pub suppressions: Vec<PathBuf>,
    /// Print a suppression after each fault
    #[arg(long)]
    pub gen_suppressions: bool,
    #[command(flatten)]
    pub debug_dirs: DebugDirs,
}
