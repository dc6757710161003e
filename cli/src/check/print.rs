//! The faults as text for people, and as JSON for tools.

use std::fmt::{self, Display};
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use serde::Serialize;

use super::finding::Finding;

fn counted(count: u64, one: &str, many: &str) -> String {
    format!("{count} {}", if count == 1 { one } else { many })
}

impl Display for Finding {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(out, "s2alloc: {}", self.message)?;
        let processes = counted(self.processes.len() as u64, "process", "processes");
        writeln!(out, "  seen {}, in {processes}", counted(self.count, "time", "times"))?;
        let noticed = if self.kind == "bad access" { "accessed" } else { "noticed" };
        for (title, stack) in [("allocated", &self.allocated), ("freed", &self.freed), (noticed, &self.noticed)] {
            if !stack.is_empty() {
                writeln!(out, "  {title} at:")?;
            }
            stack.iter().enumerate().try_for_each(|(depth, frame)| writeln!(out, "    #{depth} {frame}"))?;
        }
        Ok(())
    }
}

/// What is printed. Of a program that did nothing wrong, it is nothing.
pub fn text(notes: &[String], findings: &[Finding], missed: bool, status: ExitStatus) -> String {
    let mut text: String = notes.iter().map(|note| format!("{note}\n")).collect();
    text.extend(findings.iter().map(|finding| format!("{finding}\n")));
    if missed {
        text += "s2alloc: a fault could not be recorded; its report went to its own process's standard error\n";
    }
    if !findings.is_empty() {
        let distinct = counted(findings.len() as u64, "distinct fault", "distinct faults");
        let total: u64 = findings.iter().map(|finding| finding.count).sum();
        text += &format!("s2alloc: {distinct}, {total} in all; the program ended with {status}\n");
    } else if !missed && status.signal().is_some() {
        text += &format!("s2alloc: no fault was found in the heap; the program ended with {status}\n");
    }
    text
}

#[derive(Serialize)]
struct Document<'a> {
    /// Fields may be added without a change of version.
    version: u32,
    status: Option<i32>,
    signal: Option<i32>,
    faults: &'a [Finding],
    missed: bool,
}

/// Writes the document for tools.
pub fn json(file: File, faults: &[Finding], missed: bool, status: ExitStatus) -> io::Result<()> {
    let mut out = BufWriter::new(file);
    let document = Document { version: 1, status: status.code(), signal: status.signal(), faults, missed };
    serde_json::to_writer_pretty(&mut out, &document)?;
    writeln!(out)?;
    out.flush()
}
