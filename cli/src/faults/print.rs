//! The faults as text for people.

use s2alloc_symbols::print::frames;
pub use s2alloc_symbols::print::text;

use super::finding::Finding;
use super::verdict::Verdict;
use crate::text::{counted, listed};

fn total(numbers: impl Iterator<Item = u64>) -> u64 {
    numbers.fold(0, u64::saturating_add)
}

/// How often the faults were seen.
pub fn times(findings: &[&Finding]) -> u64 {
    total(findings.iter().map(|finding| finding.count))
}

/// The words before a count, which say if it is only a lower bound.
fn qualifier(findings: &[&Finding]) -> &'static str {
    let mut origins = findings.iter().filter_map(|finding| finding.origin.as_ref());
    if origins.any(|origin| origin.count_is_lower_bound) { "at least " } else { "" }
}

fn amount(bytes: u64, blocks: u64) -> String {
    format!("{} in {}", counted(bytes, "byte", "bytes"), counted(blocks, "block", "blocks"))
}

/// How often a fault was seen, and where.
pub fn seen(finding: &Finding) -> String {
    let (processes, threads) = (&finding.witnesses.processes, &finding.witnesses.threads);
    let mut line = format!("seen {}{}", qualifier(&[finding]), counted(finding.count, "time", "times"));
    if !processes.is_empty() {
        line += &format!(", in {}", counted(processes.len() as u64, "process", "processes"));
    }
    if let Some(origin) = &finding.origin {
        if !processes.is_empty() {
            line += &format!(" ({})", listed(processes));
        }
        if !origin.programs.is_empty() {
            line += &format!("{} {}", if processes.is_empty() { ", in" } else { " of" }, listed(&origin.programs));
        }
        if !threads.is_empty() {
            line += &format!(", on thread {}", listed(threads));
        }
    }
    if let (Some(bytes), Some(blocks), 2..) = (finding.bytes, finding.blocks, finding.count) {
        line += &format!("; {} in all", amount(bytes, blocks));
    }
    line
}

/// The lines of one fault. The second says `whereabouts`.
pub fn fault(finding: &Finding, whereabouts: &str) -> Vec<String> {
    let mut lines = vec![format!("s2alloc: {}", finding.message), format!("  {whereabouts}")];
    let signatures = finding.origin.iter().flat_map(|origin| &origin.signatures);
    lines.extend(signatures.map(|signature| format!("  signature: {signature}")));
    for (title, stack, is_cut) in finding.stacks.titled().filter(|(_, stack, _)| !stack.is_empty()) {
        lines.push(format!("  {title} at:"));
        lines.extend(frames(stack, is_cut));
    }
    lines
}

/// What was leaked and suppressed in all, and which suppressions were of no use.
pub fn totals(verdict: &Verdict) -> Vec<String> {
    let (mut lines, faults, suppressed) = (Vec::new(), verdict.faults(), verdict.suppressed());
    if let blocks @ 1.. = total(faults.iter().filter_map(|finding| finding.blocks)) {
        let bytes = total(faults.iter().filter_map(|finding| finding.bytes));
        lines.push(format!("s2alloc: {} leaked", amount(bytes, blocks)));
    }
    if !suppressed.is_empty() {
        lines.push(format!("s2alloc: suppressed {}", summary(&suppressed)));
    }
    for unused in verdict.suppressions.unused().chunk_by(|one, other| one.file == other.file) {
        let names = listed(unused.iter().map(|source| format!("{} (line {})", source.name, source.line)));
        let count = counted(unused.len() as u64, "suppression", "suppressions");
        lines.push(format!("s2alloc: {count} of {} matched nothing: {names}", unused[0].file));
    }
    lines
}

pub fn summary(findings: &[&Finding]) -> String {
    let distinct = counted(findings.len() as u64, "distinct fault", "distinct faults");
    format!("{distinct}, {}{} in all", qualifier(findings), times(findings))
}
