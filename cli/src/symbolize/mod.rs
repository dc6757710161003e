//! `s2alloc symbolize`: the distinct faults in logs, with their source lines.

mod assembly;
mod body;
mod entry;
mod envelope;
mod input;
mod layout;
mod message;
mod plain;
mod reader;
mod record;
mod tally;

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, BufReader, ErrorKind, IsTerminal, Read, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::{Args, ValueHint};
use s2alloc_symbols::Symbols;
use serde_json::Value;

use crate::failure::{Cause, Failure, warn};
use crate::faults::{Review, Suppressions, Verdict, json, print};
use crate::text::{counted, is_hex, printable};
use reader::Reader;

/// The name of standard input, and for `--json` of standard output.
const STANDARD: &str = "-";
/// An edition that no file has.
const UNKNOWN_BUILD: &str = "none";

/// The part of the help that says what is read, and how it ends.
pub const HELP: &str = "A log may be in either format, behind the prefixes of journald, syslog or a container,\n\
                        exported as JSON or CSV, and compressed by gzip.\n\
                        With `--json -` only the JSON is printed. The exit status is 0 if every report could be read.";

/// The subcommand's arguments.
#[derive(Args)]
pub struct Symbolize {
    /// The logs; with none, or for -, standard input
    #[arg(value_name = "FILE", value_hint = ValueHint::FilePath)]
    logs: Vec<PathBuf>,
    #[command(flatten)]
    review: Review,
    /// Where a log has no build ID, take the file that is now at the module's path for the one that ran
    #[arg(long)]
    trust_paths: bool,
}

fn open(path: &Path) -> io::Result<Box<dyn Read>> {
    if path != Path::new(STANDARD) {
        return Ok(Box::new(File::open(path)?));
    }
    if io::stdin().is_terminal() {
        warn("reading the log from the terminal; end it with Ctrl-D");
    }
    Ok(Box::new(io::stdin()))
}

/// Reads the logs, and tells what could not be read. One bad log does not cost the others.
fn read(paths: &[PathBuf]) -> (Reader, Vec<String>) {
    let (mut reader, mut errors) = (Reader::default(), Vec::new());
    for (index, path) in paths.iter().enumerate() {
        let name =
            if path == Path::new(STANDARD) { "standard input".into() } else { printable(&path.to_string_lossy()) };
        match open(path).and_then(|log| reader.read(log, index + 1 == paths.len())) {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => warn(format_args!("{name} is cut off")),
            Err(error) => errors.push(format!("cannot read {name}: {error}")),
            Ok(()) => {}
        }
        if std::mem::take(&mut reader.has_strays) {
            warn(format_args!("{name} has parts of reports that could not be read, so a count may be too low"));
        }
        errors.extend(std::mem::take(&mut reader.troubles).iter().map(|trouble| format!("{name} {trouble}")));
    }
    (reader, errors)
}

/// `--json` is easily taken for a switch, which makes a log its value.
fn refuse_to_overwrite_log(path: &Path) -> Result<(), Failure> {
    let mut reader = Reader::default();
    let is_earlier_output = || {
        let document = File::open(path).ok().and_then(|file| serde_json::from_reader(BufReader::new(file)).ok());
        document.is_some_and(|document: Value| document["faults"].is_array())
    };
    if path.is_file()
        && !is_earlier_output()
        && File::open(path).is_ok_and(|file| reader.read(Box::new(file), true).is_ok())
        && !reader.tally().is_empty()
    {
        let advice = "--json takes the file to write, or - for standard output";
        return Err(Failure::new(Cause::Usage, format!("{} is a log, and is left as it is: {advice}", path.display())));
    }
    Ok(())
}

/// Says why frames that are shown have no lines.
fn explain_offsets(verdict: &Verdict, symbols: &Symbols, trust_paths: bool) {
    let frames = verdict.faults().into_iter().flat_map(|finding| finding.stacks.items());
    let bare = frames.filter(|frame| frame.line.is_none()).map(|frame| (&frame.module, frame.build_id.as_deref()));
    for (module, id) in bare.collect::<BTreeSet<_>>() {
        let module = printable(module);
        match id {
            Some(id) if !symbols.has_lines(id) => warn(format_args!("no debug file has build ID {id}, of {module}")),
            None if !trust_paths => warn(format_args!(
                "the log has no build ID for {module}; if that file is still the one that ran, give --trust-paths"
            )),
            _ => {}
        }
    }
}

/// A reader that has seen enough is no error.
fn written(result: io::Result<()>, what: &Path) -> Result<(), Failure> {
    match result {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            Err(Failure::new(Cause::Setup, format!("cannot write {}: {error}", what.display())))
        }
        _ => Ok(()),
    }
}

impl Symbolize {
    /// Reads the logs to their ends, and prints their faults.
    pub fn perform(mut self) -> Result<ExitCode, Failure> {
        let suppressions = Suppressions::read(&self.review.suppressions)?;
        let json_file = self.review.json.as_deref().filter(|&path| path != Path::new(STANDARD));
        json_file.map(refuse_to_overwrite_log).transpose()?;
        if self.logs.is_empty() {
            self.logs.push(STANDARD.into());
        }
        let (reader, errors) = read(&self.logs);
        let failure = (!errors.is_empty()).then(|| Failure::new(Cause::Setup, errors.join("\n")));
        if reader.tally().is_empty()
            && let Some(failure) = failure
        {
            return Err(failure);
        }

        let (mut reports, cut) = reader.tally().reports();
        for place in reports.iter_mut().flat_map(|report| report.stacks.each_mut()).flatten() {
            if !place.edition.as_deref().is_some_and(is_hex) {
                place.edition = (!self.trust_paths).then(|| UNKNOWN_BUILD.into());
            }
        }
        let mut symbols = Symbols::new(self.review.debug_dirs.folders);
        let mut verdict = Verdict::new(suppressions);
        for report in reports {
            verdict.add(report, &mut symbols);
        }
        explain_offsets(&verdict, &symbols, self.trust_paths);
        if cut > 0 {
            let reports = counted(cut, "report that is", "reports that are");
            warn(format_args!("the counts leave out {reports} cut off, and may repeat a fault below"));
        }

        let printed = if self.review.json.is_some() && json_file.is_none() {
            json::write(io::stdout(), &verdict, ())
        } else {
            let mut lines = Vec::new();
            for finding in verdict.faults() {
                lines.extend(print::fault(finding, &print::seen(finding)));
                if self.review.gen_suppressions {
                    lines.extend(Suppressions::generate(finding));
                }
                lines.push(String::new());
            }
            lines.extend(print::totals(&verdict));
            lines.push(match reader.tally().is_empty() {
                true => "s2alloc: no report was found".into(),
                false => format!("s2alloc: {}", print::summary(&verdict.faults())),
            });
            io::stdout().write_all(print::text(&lines).as_bytes())
        };
        written(printed, Path::new("the faults"))?;
        if let Some(path) = json_file {
            written(File::create(path).and_then(|file| json::write(file, &verdict, ())), path)?;
        }
        failure.map_or(Ok(ExitCode::SUCCESS), Err)
    }
}
