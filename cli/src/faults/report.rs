//! A fault as it was reported, before it has source lines.

use std::collections::BTreeSet;

use serde::Serialize;

use super::message::{Leaked, Message};
use super::stacks::Stacks;

/// What a log tells of a fault, and the folder of `check` does not.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Origin {
    pub programs: BTreeSet<String>,
    pub signature: Option<String>,
    /// With those of other builds, and of a compiler's copies of the same lines.
    pub signatures: BTreeSet<String>,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Report {
    /// The first line, from the kind to the call that noticed.
    pub message: String,
    pub stacks: Stacks,
    pub count: u64,
    pub leaked: Option<Leaked>,
    pub processes: BTreeSet<u32>,
    pub origin: Option<Origin>,
}

impl Report {
    /// One process's report.
    pub fn new(process: u32, message: &str, stacks: Stacks, count: u64) -> Self {
        let leaked = Message(message).leaked();
        Self { message: message.into(), stacks, count, leaked, processes: [process].into(), origin: None }
    }
}
