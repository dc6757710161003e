//! Merges the reports of all processes into distinct faults.

use std::collections::{BTreeSet, HashMap};

use serde::Serialize;

use super::logs::Report;
use crate::symbols::{Frame, Symbols};

/// Two stacks are the same if this many of their innermost frames are, as for valgrind. Recursion
/// would otherwise make one bug into many.
const COMPARED: usize = 4;

/// One distinct fault. Its message, address and stacks are those of its first report.
#[derive(Debug, Serialize)]
pub struct Finding {
    pub kind: String,
    pub count: u64,
    pub message: String,
    /// The block's address, or without a block, the pointer's.
    pub address: Option<String>,
    pub size: Option<u64>,
    pub processes: BTreeSet<u32>,
    pub allocated: Vec<Frame>,
    pub freed: Vec<Frame>,
    /// The call that noticed, or the access that faulted.
    pub noticed: Vec<Frame>,
}

impl Finding {
    fn new(report: Report, symbols: &mut Symbols) -> Self {
        let mut stack = |titles: &[&str]| {
            let found = report.stacks.iter().find(|(title, _)| titles.contains(&title.as_str()));
            found.map_or_else(Vec::new, |(_, places)| symbols.stack(places))
        };
        let (kind, rest) = report.message.split_once(": ").unwrap_or_default();
        let words: Vec<_> = rest.split(' ').collect();
        let (address, size) = match words[..] {
            ["block", address, "of", size, ..] => (Some(address.into()), size.parse().ok()),
            _ => (words.first().map(|&address| address.into()), None),
        };
        Self {
            kind: kind.into(),
            count: report.count,
            address,
            size,
            processes: [report.process].into(),
            allocated: stack(&["allocated"]),
            freed: stack(&["freed"]),
            noticed: stack(&["noticed", "accessed"]),
            message: report.message,
        }
    }

    /// Damage is noticed by whichever call comes by, so there only the block's own stacks count.
    fn identity(&self) -> (String, [Vec<String>; 3]) {
        let is_damage = ["overflow", "write after free"].contains(&self.kind.as_str());
        let stacks = [&self.allocated[..], &self.freed, if is_damage { &[] } else { &self.noticed }];
        (self.kind.clone(), stacks.map(|stack| stack.iter().take(COMPARED).map(Frame::identity).collect()))
    }
}

/// The distinct faults, in the order of their first reports.
pub fn merge(reports: Vec<Report>, symbols: &mut Symbols) -> Vec<Finding> {
    let mut findings: Vec<Finding> = Vec::new();
    let mut places = HashMap::new();
    for report in reports {
        let finding = Finding::new(report, symbols);
        let place = *places.entry(finding.identity()).or_insert(findings.len());
        match findings.get_mut(place) {
            Some(first) => {
                first.count += finding.count;
                first.processes.extend(finding.processes);
            }
            None => findings.push(finding),
        }
    }
    findings
}
