//! Picks the entries out of logs: it opens envelopes, and gives each line of a report to the first line of its stream.

use std::collections::{BTreeMap, HashMap};
use std::io::{self, Read};
use std::mem;

use serde_json::Value;

use super::body::Line;
use super::entry::{Entry, Seen};
use super::envelope::{Envelope, Object, source, uncoloured};
use super::input::{LONGEST_LINE, each_line};
use super::message::NOTICED_BY;
use super::plain;
use super::record::{Record, START};

/// The most envelopes around one line.
const NESTING: usize = 4;

/// The stream that a line is of, as far as its envelopes tell.
#[derive(Default)]
struct Stream {
    name: String,
    depth: usize,
}

/// The stream that a line is of: by its envelopes, and by its prefix.
type Source = (String, String);

#[derive(Default)]
pub struct Reader {
    pub entries: Vec<Entry>,
    /// The newest version that was met and cannot be read.
    pub newer: Option<u64>,
    logs_read: usize,
    /// The report that each source may have more lines of.
    open: HashMap<Source, usize>,
    latest: Option<Source>,
    /// The start of the line that each stream is in the middle of.
    partial: BTreeMap<String, String>,
}

/// Whether a line's prefix may be that of a first line, though they differ. The first line may follow output that had
/// no newline, journald prints a prefix only once for a message, and lines may be numbered.
fn is_akin(first: &Source, line: &Source) -> bool {
    let words = |prefix: &str| {
        prefix.split(' ').filter(|word| word.contains(char::is_alphabetic)).collect::<Vec<_>>().join(" ")
    };
    first.0 == line.0 && words(&first.1).contains(&words(&line.1))
}

impl Reader {
    /// Reads one log. What came before an error is kept.
    pub fn read(&mut self, input: Box<dyn Read>) -> io::Result<()> {
        let result = each_line(input, |line, is_whole| self.line(&Stream::default(), line, is_whole));
        for (name, line) in mem::take(&mut self.partial) {
            self.line(&Stream { name, depth: NESTING }, &line, false);
        }
        self.open.clear();
        self.logs_read += 1;
        result
    }

    fn line(&mut self, stream: &Stream, line: &str, is_whole: bool) {
        let line = &*uncoloured(line.trim_end_matches('\r'));
        let object =
            line.find("{\"").and_then(|at| Some((&line[..at], serde_json::from_str::<Object>(&line[at..]).ok()?)));
        let may_open = stream.depth < NESTING;
        if let Some(envelope) = Envelope::from_cri(line).filter(|_| may_open) {
            return self.envelope(stream, envelope, is_whole);
        }
        if let Some((prefix, object)) = object {
            // A shipper may have made our object a field of its own.
            let mut objects = [&object].into_iter().chain(object.values().filter_map(Value::as_object));
            if let Some(record) = objects.find_map(Record::parse) {
                self.text(stream, prefix, false);
                return self.record(record);
            }
            if let Some(envelope) = Envelope::from_json(prefix, &object).filter(|_| may_open) {
                return self.envelope(stream, envelope, true);
            }
        }
        if let Some(envelope) = Envelope::from_field(line).filter(|_| may_open && !line.contains(START)) {
            self.envelope(stream, envelope, true);
            // Output without a newline may have a report after it.
            if let Some((_, rest)) = line.rsplit_once('"') {
                self.text(stream, rest, is_whole);
            }
            return;
        }
        let starts: Vec<_> = line.match_indices(START).map(|(at, _)| at).chain([line.len()]).collect();
        for record in starts.windows(2).filter_map(|pair| Record::salvage(&line[pair[0]..pair[1]])) {
            self.record(record);
        }
        self.text(stream, line, is_whole);
    }

    fn envelope(&mut self, outer: &Stream, envelope: Envelope, is_whole: bool) {
        let stream = Stream { name: format!("{}{}\n", outer.name, envelope.source), depth: outer.depth + 1 };
        let content = self.partial.remove(&stream.name).unwrap_or_default() + &envelope.content;
        let mut lines = content.split('\n');
        let last = lines.next_back().unwrap_or_default();
        lines.for_each(|line| self.line(&stream, line, true));
        if envelope.is_partial && last.len() < LONGEST_LINE {
            self.partial.insert(stream.name, last.into());
        } else {
            self.line(&stream, last, is_whole && !envelope.is_partial);
        }
    }

    fn record(&mut self, record: Record) {
        match record {
            Record::Entry(entry) => self.entries.push(Entry { log: self.logs_read, ..*entry }),
            Record::Newer(version) => self.newer = self.newer.max(Some(version)),
            Record::Note => {}
        }
    }

    fn text(&mut self, stream: &Stream, text: &str, is_whole: bool) {
        // A build ID's line ends in any text, which is the next report's if the line was cut off.
        let is_alone = |line: &Line| !matches!(line, Line::Build { module, .. } if module.contains(NOTICED_BY));
        if let Some((prefix, line)) = Line::find(text).filter(|(_, line)| is_alone(line) && !plain::is_folded(text)) {
            // Without its end, an offset or a build ID may have lost digits.
            if is_whole || matches!(line, Line::Signature(_)) {
                self.follow((stream.name.clone(), source(prefix)), line);
            }
            return;
        }
        for (prefix, entry) in plain::entries(text, is_whole) {
            let source = (stream.name.clone(), source(prefix));
            if !matches!(entry.seen, Seen::InAll(_)) {
                self.open.insert(source.clone(), self.entries.len());
                self.latest = Some(source);
            }
            self.entries.push(Entry { log: self.logs_read, ..entry });
        }
    }

    fn follow(&mut self, source: Source, line: Line) {
        let akin = self.latest.clone().filter(|latest| is_akin(latest, &source));
        for source in [source].into_iter().chain(akin) {
            if self.open.get(&source).is_some_and(|&index| self.entries[index].body.add(line)) {
                return;
            }
            // The line may be of a report whose first line is lost, and then so are those that follow it.
            self.open.remove(&source);
        }
    }
}
