//! The faults as JSON for tools.

use std::io::{self, BufWriter, Write};

use serde::Serialize;

use super::finding::Finding;
use super::print::times;
use super::suppressions::Source;
use super::verdict::Verdict;

#[derive(Serialize)]
struct Document<'a, Own> {
    /// Fields may be added without a change of version.
    version: u32,
    #[serde(flatten)]
    own: Own,
    faults: Vec<&'a Finding>,
    suppressed: u64,
    unused_suppressions: Vec<&'a Source>,
}

/// Writes the document, with the fields of `own` that only one subcommand has.
pub fn write(out: impl Write, verdict: &Verdict, own: impl Serialize) -> io::Result<()> {
    let mut out = BufWriter::new(out);
    let (suppressed, unused_suppressions) = (times(&verdict.suppressed()), verdict.suppressions.unused());
    let document = Document { version: 1, own, faults: verdict.faults(), suppressed, unused_suppressions };
    serde_json::to_writer_pretty(&mut out, &document)?;
    writeln!(out)?;
    out.flush()
}
