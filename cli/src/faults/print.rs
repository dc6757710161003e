//! The faults as text for people.

use super::finding::Finding;
use super::verdict::Verdict;
use crate::symbols::Frame;
use crate::text::{counted, printable};

/// Frames that come this many times in a row are printed once.
const RECURSION: usize = 3;
/// The most programs or processes that are named.
const NAMED: usize = 8;

fn total(numbers: impl Iterator<Item = u64>) -> u64 {
    numbers.fold(0, u64::saturating_add)
}

/// How often the faults were seen.
pub fn times(findings: &[Finding]) -> u64 {
    total(findings.iter().map(|finding| finding.count))
}

fn amount(bytes: u64, blocks: u64) -> String {
    format!("{} in {}", counted(bytes, "byte", "bytes"), counted(blocks, "block", "blocks"))
}

fn listed<T: ToString>(items: impl ExactSizeIterator<Item = T>) -> String {
    let more = if items.len() > NAMED { format!(" and {} more", items.len() - NAMED) } else { String::new() };
    items.take(NAMED).map(|item| item.to_string()).collect::<Vec<_>>().join(", ") + &more
}

/// The length of the shortest cycle that `frames` starts with, and how often it comes.
fn cycle(frames: &[String]) -> Option<(usize, usize)> {
    let rounds = |len| frames.chunks_exact(len).take_while(|round| *round == &frames[..len]).count();
    (1..=frames.len() / RECURSION).map(|len| (len, rounds(len))).find(|&(_, rounds)| rounds >= RECURSION)
}

fn stack(lines: &mut Vec<String>, title: &str, frames: &[Frame]) {
    let frames: Vec<_> = frames.iter().map(Frame::to_string).collect();
    lines.extend(frames.first().map(|_| format!("  {title}")));
    let mut depth = 0;
    while depth < frames.len() {
        let (len, rounds) = cycle(&frames[depth..]).unwrap_or((1, 1));
        lines.extend((depth..depth + len).map(|depth| format!("    #{depth} {}", frames[depth])));
        if rounds > 1 {
            let what = if len == 1 { "that frame".into() } else { format!("those {len} frames") };
            lines.push(format!("    ... {what} {} times more", rounds - 1));
        }
        depth += len * rounds;
    }
}

fn seen(finding: &Finding) -> String {
    let mut line = format!("  seen {}", counted(finding.count, "time", "times"));
    if !finding.processes.is_empty() {
        line += &format!(", in {}", counted(finding.processes.len() as u64, "process", "processes"));
    }
    if let Some(origin) = &finding.origin {
        if !finding.processes.is_empty() {
            line += &format!(" ({})", listed(finding.processes.iter()));
        }
        if !origin.programs.is_empty() {
            let link = if finding.processes.is_empty() { ", in" } else { " of" };
            line += &format!("{link} {}", listed(origin.programs.iter()));
        }
    }
    if let (Some(bytes), Some(blocks), 2..) = (finding.bytes, finding.blocks, finding.count) {
        line += &format!("; {} in all", amount(bytes, blocks));
    }
    line
}

/// The lines of each fault, and then what was leaked and suppressed in all.
pub fn faults(verdict: &Verdict) -> Vec<String> {
    let mut lines = Vec::new();
    for finding in &verdict.faults {
        lines.extend([format!("s2alloc: {}", finding.message), seen(finding)]);
        let signatures = finding.origin.iter().flat_map(|origin| &origin.signatures);
        lines.extend(signatures.map(|signature| format!("  signature: {signature}")));
        finding.stacks.titled().for_each(|(title, frames)| stack(&mut lines, title, frames));
        lines.push(String::new());
    }
    if let blocks @ 1.. = total(verdict.faults.iter().filter_map(|finding| finding.blocks)) {
        let bytes = total(verdict.faults.iter().filter_map(|finding| finding.bytes));
        lines.push(format!("s2alloc: {} leaked", amount(bytes, blocks)));
    }
    if !verdict.suppressed.is_empty() {
        lines.push(format!("s2alloc: suppressed {}", summary(&verdict.suppressed)));
    }
    lines
}

pub fn summary(findings: &[Finding]) -> String {
    format!("{}, {} in all", counted(findings.len() as u64, "distinct fault", "distinct faults"), times(findings))
}

/// Joins lines, whatever they hold, into text that is safe for a terminal.
pub fn text(lines: &[String]) -> String {
    lines.iter().map(|line| printable(line) + "\n").collect()
}
