//! From reports to distinct faults with source lines, for `check` and `symbolize`.

mod finding;
pub mod json;
pub mod message;
pub mod print;
mod report;
pub mod stacks;
mod suppressions;
mod verdict;

use std::path::PathBuf;

use clap::{Args, ValueHint};

pub use report::{Origin, Report};
pub use suppressions::Suppressions;
pub use verdict::Verdict;

use crate::symbols::DebugDirs;

/// The arguments that say what is made of the reports.
#[derive(Args)]
pub struct Review {
    /// Also write the faults to FILE, as JSON
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    pub json: Option<PathBuf>,
    /// Leave out the faults that FILE names, a KIND:PATTERN on each line; may be repeated
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    pub suppressions: Vec<PathBuf>,
    #[command(flatten)]
    pub debug_dirs: DebugDirs,
}
