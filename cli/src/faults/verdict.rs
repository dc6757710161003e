//! Makes distinct faults of the reports of all processes, one report at a time, and sets aside those that are not to be shown.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};

use s2alloc_symbols::{Frame, Symbols, up_to_main};

use super::facts::{INDIRECT_LEAK, LEAK};
use super::finding::{Finding, Identity};
use super::report::Report;
use super::suppressions::Suppressions;

/// What has become of a report.
#[derive(Clone, Copy)]
pub struct Ruling {
    place: usize,
    /// Whether it is the first of its fault.
    pub is_new: bool,
    pub is_suppressed: bool,
}

pub struct Verdict {
    pub suppressions: Suppressions,
    /// Each with whether it is suppressed.
    findings: Vec<(Finding, bool)>,
    places: HashMap<(Identity, bool), usize>,
    /// For each process, its calls that have noticed a fault.
    calls_that_noticed: HashSet<(u32, Option<(String, u64)>)>,
    /// For each process, the stacks of its direct leaks that are suppressed.
    known_leaks: HashSet<(u32, u32)>,
}

/// A library with its own copy of C++'s operators has them call `malloc` and `free`. Its blocks may rightly meet ours.
fn is_private_operator(Finding { facts, whole, .. }: &Finding) -> bool {
    let is_called_by = |stack: &[Frame], operator: &str| {
        let caller = stack.iter().find(|frame| !frame.is_allocator()).and_then(|frame| frame.function.as_deref());
        caller.is_some_and(|name| name.starts_with(operator))
    };
    facts.families.as_ref().is_some_and(|[from, by]| {
        from == "malloc" && is_called_by(&whole.allocated, "operator new")
            || by == "free" && is_called_by(&whole.noticed, "operator delete")
    })
}

/// Where the program left its own code for libc or the allocator.
fn last_call(stack: &[Frame]) -> Option<(String, u64)> {
    let is_own = |frame: &&Frame| !frame.is_system() && !frame.is_standard() && !frame.is_allocator();
    up_to_main(stack).iter().find(is_own).map(|caller| (caller.module.clone(), caller.offset))
}

/// Sorts leaks last: direct before indirect, and the largest first.
pub fn rank(finding: &Finding) -> impl Ord + use<> {
    ([LEAK, INDIRECT_LEAK].iter().position(|&kind| kind == finding.kind), Reverse(finding.bytes))
}

impl Verdict {
    pub fn new(suppressions: Suppressions) -> Self {
        let (findings, places, calls_that_noticed, known_leaks) = Default::default();
        Self { suppressions, findings, places, calls_that_noticed, known_leaks }
    }

    /// Takes a report in, unless it is of no fault.
    pub fn add(&mut self, report: Report, symbols: &mut Symbols) -> Option<Ruling> {
        let whole = report.stacks.map(|places| symbols.stack(places));
        let finding = Finding::new(report, whole);
        if self.is_abort_after_report(&finding) || is_private_operator(&finding) {
            return None;
        }
        // Each report is judged alone, since those of one fault may differ in their outer frames.
        let is_suppressed = self.is_known(&finding);
        let place = *self.places.entry((finding.identity(), is_suppressed)).or_insert(self.findings.len());
        let is_new = place == self.findings.len();
        if is_new {
            self.findings.push((finding, is_suppressed));
        } else {
            self.findings[place].0.absorb(finding);
        }
        Some(Ruling { place, is_new, is_suppressed })
    }

    /// Version 0.1.0 logs its own `abort` as a crash, which has the same place as the call that noticed.
    fn is_abort_after_report(&mut self, finding: &Finding) -> bool {
        let call = last_call(&finding.whole.noticed);
        let mut calls = finding.witnesses.processes.iter().map(|&process| (process, call.clone()));
        if finding.facts.signal.is_none() {
            self.calls_that_noticed.extend(calls);
            return false;
        }
        finding.facts.signal == Some(libc::SIGABRT) && calls.any(|call| self.calls_that_noticed.contains(&call))
    }

    fn is_known(&mut self, finding: &Finding) -> bool {
        let is_named = self.suppressions.cover(finding);
        let Some((&process, [stack, owner])) = finding.witnesses.processes.first().zip(finding.facts.leak_stacks)
        else {
            return is_named;
        };
        if is_named && finding.kind == LEAK && stack != 0 {
            self.known_leaks.insert((process, stack));
        }
        is_named || self.known_leaks.contains(&(process, owner))
    }

    pub fn finding(&self, ruling: Ruling) -> &Finding {
        &self.findings[ruling.place].0
    }

    /// Counts repeats of a report that has been taken in.
    pub fn repeat(&mut self, ruling: Ruling, times: u64) {
        let count = &mut self.findings[ruling.place].0.count;
        *count = count.saturating_add(times);
    }

    fn listed(&self, suppressed: bool) -> Vec<&Finding> {
        let mut findings: Vec<_> =
            self.findings.iter().filter(|found| found.1 == suppressed).map(|found| &found.0).collect();
        findings.sort_by_key(|finding| rank(finding));
        findings
    }

    /// In the order of their first reports, but for [`rank`].
    pub fn faults(&self) -> Vec<&Finding> {
        self.listed(false)
    }

    pub fn suppressed(&self) -> Vec<&Finding> {
        self.listed(true)
    }
}
