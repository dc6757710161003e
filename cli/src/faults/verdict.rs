//! Makes distinct faults of the reports of all processes, and sets aside those that are not to be shown.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};

use super::finding::Finding;
use super::message::{INDIRECT_LEAK, LEAK, MISMATCHED_FREE, Message};
use super::report::Report;
use super::suppressions::Suppressions;
use crate::symbols::{Frame, Symbols, from_the_call};

pub struct Verdict {
    /// In the order of their first reports, but that leaks come last: direct before indirect, and the largest first.
    pub faults: Vec<Finding>,
    pub suppressed: Vec<Finding>,
}

/// A library with its own copy of C++'s operators has them call `malloc` and `free`. Its blocks may rightly meet ours.
fn is_private_operator(message: Message, [allocated, _, noticed]: &[Vec<Frame>; 3]) -> bool {
    let is_called_by = |stack: &[Frame], operator: &str| {
        let caller = stack.iter().find(|frame| !frame.is_allocator()).and_then(|frame| frame.function.as_deref());
        caller.is_some_and(|name| name.starts_with(operator))
    };
    message.kind() == MISMATCHED_FREE
        && (message.0.contains("came from malloc") && is_called_by(allocated, "operator new")
            || message.0.contains("released by free") && is_called_by(noticed, "operator delete"))
}

/// Whether this is the allocator's own `abort`, after a report.
fn is_own_abort(message: Message, [_, _, crashed]: &[Vec<Frame>; 3]) -> bool {
    let caller = crashed.iter().find(|frame| !frame.is_libc());
    message.signal() == Some("SIGABRT") && caller.is_some_and(Frame::is_allocator)
}

fn merged(all: Vec<Finding>) -> Vec<Finding> {
    let mut findings: Vec<Finding> = Vec::new();
    let mut places = HashMap::new();
    for finding in all {
        let place = *places.entry(finding.identity()).or_insert(findings.len());
        match findings.get_mut(place) {
            Some(first) => first.absorb(finding),
            None => findings.push(finding),
        }
    }
    findings
        .sort_by_key(|found| ([LEAK, INDIRECT_LEAK].iter().position(|&kind| kind == found.kind), Reverse(found.bytes)));
    findings
}

impl Verdict {
    pub fn new(reports: Vec<Report>, symbols: &mut Symbols, suppressions: &Suppressions) -> Self {
        let (mut faults, mut suppressed) = (Vec::new(), Vec::new());
        let mut at_fault = BTreeSet::new();
        for report in reports {
            let message = Message(&report.message);
            let stacks = [&report.stacks.allocated, &report.stacks.freed, &report.stacks.noticed];
            let stacks = stacks.map(|places| symbols.up_to_main(places));
            if is_own_abort(message, &stacks) && report.processes.is_subset(&at_fault) {
                continue;
            }
            at_fault.extend(&report.processes);
            if !is_private_operator(message, &stacks) {
                // Each report is judged alone, since those of one fault may differ in their outer frames.
                let is_known = suppressions.cover(message.kind(), stacks.iter().flatten());
                let list = if is_known { &mut suppressed } else { &mut faults };
                list.push(Finding::new(report, stacks.map(from_the_call)));
            }
        }
        Self { faults: merged(faults), suppressed: merged(suppressed) }
    }
}
