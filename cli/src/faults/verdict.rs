//! Makes distinct faults of the reports of all processes, and sets aside those that are not to be shown.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};

use super::finding::Finding;
use super::message::{INDIRECT_LEAK, LEAK, MISMATCHED_FREE, Message};
use super::report::Report;
use super::stacks::Stacks;
use super::suppressions::Suppressions;
use crate::symbols::{Frame, Symbols, from_the_call};

pub struct Verdict {
    /// In the order of their first reports, but that leaks come last: direct before indirect, and the largest first.
    pub faults: Vec<Finding>,
    pub suppressed: Vec<Finding>,
}

/// A library with its own copy of C++'s operators has them call `malloc` and `free`. Its blocks may rightly meet ours.
fn is_private_operator(message: Message, Stacks { allocated, noticed, .. }: &Stacks<Frame>) -> bool {
    let is_called_by = |stack: &[Frame], operator: &str| {
        let caller = stack.iter().find(|frame| !frame.is_allocator()).and_then(|frame| frame.function.as_deref());
        caller.is_some_and(|name| name.starts_with(operator))
    };
    message.kind() == MISMATCHED_FREE
        && (message.0.contains("came from malloc") && is_called_by(allocated, "operator new")
            || message.0.contains("released by free") && is_called_by(noticed, "operator delete"))
}

/// Where the program left its own code for libc or the allocator. The allocator's `abort` after a report has the same
/// place as the call that noticed.
fn last_call(stack: &[Frame]) -> Option<(String, u64)> {
    let caller = stack.iter().find(|frame| !frame.is_system() && !frame.is_standard() && !frame.is_allocator())?;
    Some((caller.module.clone(), caller.offset))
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
        let mut calls_that_noticed = HashSet::new();
        for report in reports {
            let message = Message(&report.message);
            let stacks = report.stacks.clone().map(|places| symbols.up_to_main(&places));
            let calls = report.processes.iter().map(|&process| (process, last_call(&stacks.noticed)));
            match message.signal() {
                Some("SIGABRT") if calls.clone().any(|call| calls_that_noticed.contains(&call)) => continue,
                Some(_) => {}
                None => calls_that_noticed.extend(calls),
            }
            if !is_private_operator(message, &stacks) {
                // Each report is judged alone, since those of one fault may differ in their outer frames.
                let is_known = suppressions.cover(message.kind(), stacks.items());
                let list = if is_known { &mut suppressed } else { &mut faults };
                list.push(Finding::new(report, stacks.map(from_the_call)));
            }
        }
        Self { faults: merged(faults), suppressed: merged(suppressed) }
    }
}
