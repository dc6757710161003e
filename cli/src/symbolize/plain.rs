//! The first line of a report in the plain format, and the note of a total, wherever in a line they start.

use super::body::{Line, is_signature};
use super::entry::{Entry, Promise, Seen, Writer};
use super::message::NOTICED_BY;
use crate::faults::facts::kinds;
use crate::text::unescaped;

const TAG: &str = "s2alloc";
const TOTAL: &str = "in all, the ";
/// What collectors write for a newline in a message, if not a space.
const NEWLINES: [&str; 6] = ["#012", "#015", "\\n", "\\r", "\\012", "^J"];

/// Takes `s2alloc: ` or syslog's `s2alloc[PID]: ` off the end of a prefix.
fn untag(prefix: &str) -> Option<(&str, Option<u32>)> {
    let tagged = prefix.strip_suffix(": ")?;
    let Some(tagged) = tagged.strip_suffix(']') else { return Some((tagged.strip_suffix(TAG)?, None)) };
    let (tagged, process) = tagged.split_at(tagged.trim_end_matches(|digit: char| digit.is_ascii_digit()).len());
    Some((tagged.strip_suffix('[')?.strip_suffix(TAG)?, process.parse().ok()))
}

/// Where entries start in a line. journald drops the tag, so one that is whole needs none.
fn starts(line: &str) -> Vec<usize> {
    let noticed = line.rfind(" noticed by ");
    if noticed.is_none() && !line.contains(TAG) {
        return Vec::new();
    }
    let mut starts = Vec::new();
    for at in [0].into_iter().chain(line.match_indices(' ').map(|(at, _)| at + 1)) {
        let (prefix, text) = line.split_at(at);
        let is_whole = noticed.is_some_and(|noticed| at < noticed);
        let is_known = kinds().iter().any(|kind| text.strip_prefix(kind).is_some_and(|rest| rest.starts_with(": ")));
        let is_start = if untag(prefix).is_some() {
            // A later release may have more kinds.
            let kind = text.trim_start_matches(|letter| matches!(letter, 'a'..='z' | ' ' | '-'));
            is_known && (is_whole || starts.is_empty())
                || is_whole && (kind.starts_with(": block ") || text.starts_with(TOTAL))
        } else {
            // "leak" also ends another kind.
            is_whole && !prefix.ends_with("direct ") && (is_known || text.starts_with(TOTAL))
        };
        starts.extend(is_start.then_some(at));
    }
    starts
}

/// The number that `text` starts with, if it is followed by something and so is whole.
fn number<T: std::str::FromStr>(text: &str) -> Option<T> {
    text[..text.find(|digit: char| !digit.is_ascii_digit())?].parse().ok()
}

/// Reads `; in PROGRAM, process N, thread N, at TIME`. A name may hold anything, so the rest is sought from the end.
fn writer(tail: &str) -> Writer {
    let Some((_, text)) = tail.split_once("; in ") else { return Writer::default() };
    let end = [", process ", ", thread ", ", at ", "; seen ", "; to see "].iter().find_map(|label| text.rfind(label));
    let (program, rest) = text.split_at(end.unwrap_or(0));
    let field = |label| Some(rest.split_once(label)?.1);
    Writer {
        program: Some(String::from_utf8_lossy(&unescaped(program)).into()).filter(|_| !program.is_empty()),
        process: field(", process ").and_then(number),
        time: field(", at ")
            .and_then(|time| time.split_inclusive('Z').next())
            .filter(|time| time.ends_with('Z'))
            .map(String::from),
    }
}

fn report(text: &str) -> Entry {
    let call = text.find(NOTICED_BY).map(|at| at + NOTICED_BY.len());
    let (message, tail) = text.split_at(call.and_then(|at| Some(at + text[at..].find(';')?)).unwrap_or(text.len()));
    let seen = tail.rsplit_once("; seen ").and_then(|(_, rest)| number(rest));
    let promise = match tail {
        _ if tail.contains("; to see where, run the program") => Promise::Nothing,
        _ if tail.contains("; to see source lines, run the program") => Promise::Stacks,
        _ => Promise::Signature,
    };
    Entry {
        message: message.into(),
        writer: writer(tail),
        seen: seen.map_or(Seen::Few, Seen::SoFar),
        promise,
        ..Entry::default()
    }
}

/// Reads `in all, the KIND first noticed by CALL was seen N times`, and what follows.
pub fn total(text: &str) -> Option<Entry> {
    let (kind, rest) = text.strip_prefix(TOTAL)?.split_once(" first noticed by ")?;
    let (call, tail) = rest.split_once(" was seen ")?;
    let mut entry = Entry {
        message: format!("{kind}: the log has only its total{NOTICED_BY}{call}"),
        writer: writer(tail),
        seen: Seen::InAll(number(tail)?),
        promise: if tail.contains(';') { Promise::Signature } else { Promise::Nothing },
        ..Entry::default()
    };
    let signature = tail.split_once("; signature ").and_then(|(_, rest)| rest.split(';').next());
    entry.body.signature = signature.filter(|text| is_signature(text)).map(String::from);
    Some(entry)
}

/// The lines of a report that a collector has made into one. Their indentation is what still parts them.
fn unfolded(text: &str) -> Vec<&str> {
    let breaks =
        text.match_indices(' ').map(|(at, _)| at).filter(|&at| text[at..].strip_prefix("  ").is_some_and(Line::starts));
    let bounds: Vec<_> = [0].into_iter().chain(breaks).chain([text.len()]).collect();
    let lines = bounds.windows(2).map(|pair| {
        let mut line = text[pair[0]..pair[1]].trim();
        while let Some(shorter) = NEWLINES.iter().find_map(|newline| line.strip_suffix(newline)) {
            line = shorter.trim_end();
        }
        line
    });
    lines.collect()
}

/// Whether the line has an entry with more of its report folded into it.
pub fn is_folded(line: &str) -> bool {
    line.find(NOTICED_BY).is_some_and(|at| line[at..].contains(" at:") && line[at..].contains("  "))
}

/// The entries in a line, each with the prefix before it. There are several where a line was cut off and the next one
/// follows at once.
pub fn entries(line: &str, is_whole: bool) -> Vec<(&str, Entry)> {
    let starts = starts(line);
    let prefix = |start: usize| untag(&line[..start]).unwrap_or((&line[..start], None));
    let found = starts.iter().enumerate().filter_map(|(index, &start)| {
        let next = starts.get(index + 1).map(|&next| prefix(next).0.len().max(start));
        let lines = unfolded(&line[start..next.unwrap_or(line.len())]);
        let mut entry = if line[start..].starts_with(TOTAL) { total(lines[0])? } else { report(lines[0]) };
        let whole = lines.len() - usize::from(next.is_some() || !is_whole);
        for (_, line) in lines[..whole].iter().skip(1).filter_map(|line| Line::find(line)) {
            entry.body.add(line);
        }
        entry.writer.process = entry.writer.process.or(prefix(start).1);
        Some((&line[..prefix(starts[0]).0.len()], entry))
    });
    found.collect()
}
