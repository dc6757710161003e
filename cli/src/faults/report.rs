//! A fault as it was reported, before it has source lines.

use std::collections::BTreeSet;

use serde::Serialize;

use super::facts::Facts;
use super::stacks::Stacks;

/// What a log tells of a fault, and the folder of `check` does not.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Origin {
    pub programs: BTreeSet<String>,
    pub signature: Option<String>,
    /// With those of other builds, and of a compiler's copies of the same lines.
    pub signatures: BTreeSet<String>,
    /// Whether a process may have seen the fault more often than its log says.
    pub count_is_lower_bound: bool,
}

/// Where a fault was seen.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Witnesses {
    pub processes: BTreeSet<u32>,
    /// Their command lines, which only `check` knows.
    pub commands: BTreeSet<String>,
    /// The names of the threads.
    pub threads: BTreeSet<String>,
}

impl Witnesses {
    pub fn extend(&mut self, other: Self) {
        self.processes.extend(other.processes);
        self.commands.extend(other.commands);
        self.threads.extend(other.threads);
    }
}

#[derive(Debug, PartialEq, Eq)]
pub struct Report {
    /// The first line, from the kind to the call that noticed.
    pub message: String,
    pub facts: Facts,
    pub stacks: Stacks,
    pub count: u64,
    pub witnesses: Witnesses,
    pub origin: Option<Origin>,
}
