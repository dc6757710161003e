//! The faults as text for people.

use std::env;

use super::finding::Finding;
use super::verdict::Verdict;
use crate::symbols::Frame;
use crate::text::{counted, listed, printable};

/// Frames that come this many times in a row are printed once.
const RECURSION: usize = 3;
/// So many frames of Rust's runtimes in a row are folded into a line.
const FOLDED: usize = 2;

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

/// The length of the shortest cycle that `frames` starts with, and how often it comes.
fn cycle(frames: &[String]) -> Option<(usize, usize)> {
    let rounds = |len| frames.chunks_exact(len).take_while(|round| *round == &frames[..len]).count();
    (1..=frames.len() / RECURSION).map(|len| (len, rounds(len))).find(|&(_, rounds)| rounds >= RECURSION)
}

/// The line that stands for the runtimes' frames at the start of `frames`, and their number.
fn fold(frames: &[Frame]) -> Option<(String, usize)> {
    let mut runtimes: Vec<_> = frames.iter().map_while(Frame::runtime).collect();
    let len = runtimes.len();
    runtimes.sort_unstable();
    runtimes.dedup();
    (len >= FOLDED).then(|| (format!("    ... {len} frames of {}", runtimes.join(", ")), len))
}

/// The lines of one stack's frames.
pub fn frames(frames: &[Frame], is_cut: bool) -> Vec<String> {
    let folds = env::var_os("RUST_BACKTRACE").is_none_or(|value| value != "full");
    let texts: Vec<_> = frames.iter().map(Frame::to_string).collect();
    let (mut lines, mut depth) = (Vec::new(), 0);
    while depth < texts.len() {
        // The innermost frame says what the program called.
        if let Some((line, len)) = fold(&frames[depth..]).filter(|_| folds && depth != 0) {
            lines.push(line);
            depth += len;
            continue;
        }
        let (len, rounds) = cycle(&texts[depth..]).unwrap_or((1, 1));
        lines.extend((depth..depth + len).map(|depth| format!("    #{depth} {}", texts[depth])));
        if rounds > 1 {
            let what = if len == 1 { "that frame".into() } else { format!("those {len} frames") };
            lines.push(format!("    ... {what} {} times more", rounds - 1));
        }
        depth += len * rounds;
    }
    lines.extend(is_cut.then(|| "    ... the stack is cut here".into()));
    lines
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

/// Joins lines, whatever they hold, into text that is safe for a terminal.
pub fn text(lines: &[String]) -> String {
    lines.iter().map(|line| printable(line) + "\n").collect()
}
