//! Files that name known faults. One may hold both forms: lines of `KIND:PATTERN`, and valgrind's blocks.

mod block;
mod line;

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::finding::Finding;
use crate::failure::{Cause, Failure};
use crate::machine_code::Callees;
use crate::text::{decoded, printable};

/// A file of another sort would give an error for every line.
const MISTAKES_SHOWN: usize = 10;
const LONGEST_FILE: usize = 8 << 20;
const LONGEST_LINE: usize = 16 << 10;
/// The most letters of a line that a message quotes.
const QUOTED: usize = 60;

/// Where a suppression is written.
#[derive(Serialize)]
pub struct Source {
    pub file: String,
    pub line: usize,
    /// A block's name, or the line itself.
    pub name: String,
}

enum Rule {
    Line(line::Rule),
    Block(block::Rule),
}

struct Suppression {
    rule: Rule,
    source: Source,
    is_used: bool,
}

#[derive(Default)]
pub struct Suppressions {
    all: Vec<Suppression>,
    callees: Callees,
}

/// A line's number, and what is wrong there.
type Mistake = (usize, String);

/// The start of a text, for a message.
fn quoted(text: &str) -> String {
    text.char_indices().nth(QUOTED).map_or(text.into(), |(end, _)| format!("{}...", &text[..end]))
}

fn read_text(path: &Path) -> Result<String, String> {
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(LONGEST_FILE as u64 + 1).read_to_end(&mut bytes));
    read.map_err(|error| format!("cannot read {}: {error}", path.display()))?;
    let refuse = |cause: &str| Err(format!("{} is no file of suppressions: {cause}", path.display()));
    if bytes.len() > LONGEST_FILE {
        return refuse(&format!("it has over {} MiB", LONGEST_FILE >> 20));
    }
    let text = decoded(&bytes).replace("\r\n", "\n").replace('\r', "\n");
    if text.contains('\0') {
        return refuse("it is not text");
    }
    match text.lines().position(|line| line.len() > LONGEST_LINE) {
        Some(index) => refuse(&format!("line {} has over {} KiB", index + 1, LONGEST_LINE >> 10)),
        None => Ok(text),
    }
}

impl Suppressions {
    pub fn read(paths: &[PathBuf]) -> Result<Self, Failure> {
        let (mut suppressions, mut mistakes) = (Self::default(), Vec::new());
        for path in paths {
            let text = read_text(path).map_err(|cause| Failure::new(Cause::Usage, printable(&cause)))?;
            let file = path.display().to_string();
            let found = suppressions.parse(&file, &text);
            mistakes.extend(found.iter().map(|(number, mistake)| printable(&format!("{file}:{number}: {mistake}"))));
        }
        mistakes.truncate(MISTAKES_SHOWN);
        if mistakes.is_empty() { Ok(suppressions) } else { Err(Failure::new(Cause::Usage, mistakes.join("\n"))) }
    }

    fn parse(&mut self, file: &str, text: &str) -> Vec<Mistake> {
        // Files that have been joined have a byte order mark each.
        let lines = (1..).zip(text.lines().map(|line| line.trim_start_matches('\u{feff}').trim()));
        let mut lines = lines.filter(|(_, line)| !line.is_empty() && !line.starts_with('#'));
        let mut mistakes = Vec::new();
        while let Some((number, first)) = lines.next().filter(|_| mistakes.len() < MISTAKES_SHOWN) {
            let parsed = if without_comment(first) == "{" {
                block::Rule::parse(number, &mut lines).map(|found| found.map(|(name, rule)| (name, Rule::Block(rule))))
            } else {
                let line = without_comment(first);
                line::Rule::parse(line).map(|rule| Some((line, Rule::Line(rule)))).map_err(|mistake| (number, mistake))
            };
            match parsed {
                Ok(found) => self.all.extend(found.map(|(name, rule)| {
                    let source = Source { file: file.into(), line: number, name: quoted(name) };
                    Suppression { rule, source, is_used: false }
                })),
                Err(mistake) => mistakes.push(mistake),
            }
        }
        mistakes
    }

    /// Whether a fault is a known one.
    pub fn cover(&mut self, finding: &Finding) -> bool {
        let (names, mut subject) = (std::cell::OnceCell::new(), None);
        let mut is_covered = false;
        // Every one that matches counts as used.
        for Suppression { rule, is_used, .. } in &mut self.all {
            if !(is_covered && *is_used) {
                let matches = match rule {
                    Rule::Line(rule) => {
                        rule.covers(&finding.kind, || names.get_or_init(|| line::Names::of(&finding.whole)))
                    }
                    Rule::Block(rule) => {
                        rule.covers(subject.get_or_insert_with(|| block::Subject::of(finding, &mut self.callees)))
                    }
                };
                *is_used |= matches;
                is_covered |= matches;
            }
        }
        is_covered
    }

    /// The lines of a block that would cover a fault.
    pub fn generate(finding: &Finding) -> Vec<String> {
        block::Subject::of(finding, &mut Callees::default()).block()
    }

    /// Those that have matched nothing.
    pub fn unused(&self) -> Vec<&Source> {
        self.all.iter().filter(|suppression| !suppression.is_used).map(|suppression| &suppression.source).collect()
    }
}

/// A lambda's name has a `#` too, but not after a space.
fn without_comment(line: &str) -> &str {
    let comment = line.match_indices('#').find(|&(at, _)| line[..at].ends_with(char::is_whitespace));
    line[..comment.map_or(line.len(), |(at, _)| at)].trim_end()
}

#[cfg(test)]
mod tests;
