//! Picks the entries out of logs. It opens envelopes, and notes whatever may hold a report that it cannot read.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read};
use std::mem;

use serde_json::Value;

use super::assembly::Assembly;
use super::body::{Line, is_signature};
use super::envelope::{Envelope, Object, source, uncoloured};
use super::input::{LONGEST_LINE, each_line};
use super::layout::{Layout, Piece};
use super::message::NOTICED_BY;
use super::plain;
use super::record::{Record, START, VERSION};
use super::tally::Tally;

/// The most envelopes around one line.
const NESTING: usize = 4;
const WITHHELD: &str = "has messages that journalctl left out for their length: export it with `journalctl --all`";
const UNKNOWN_FORM: &str =
    "has reports in a form that cannot be read: give the lines as they were logged, or as JSON or CSV";

/// The stream that a line is of, as far as its envelopes tell.
#[derive(Default)]
struct Stream {
    name: String,
    depth: usize,
}

#[derive(Default)]
pub struct Reader {
    assembly: Assembly,
    /// Why reports of the latest log are missing, each as the rest of a sentence about it.
    pub troubles: BTreeSet<String>,
    /// Whether it has had a report's words in a place that could not be read.
    pub has_strays: bool,
    /// The start of the line that each stream is in the middle of.
    partial: BTreeMap<String, String>,
}

/// Whether the text has the word `signature`, and one soon after it.
fn has_signature(text: &str) -> bool {
    let after = |(at, word): (usize, &str)| {
        text[at + word.len()..].split(|it: char| !it.is_ascii_hexdigit()).take(12).any(is_signature)
    };
    text.match_indices("signature").any(after)
}

impl Reader {
    pub fn tally(&self) -> &Tally {
        &self.assembly.tally
    }

    /// Reads one log. What came before an error is kept.
    pub fn read(&mut self, input: Box<dyn Read>, is_last: bool) -> io::Result<()> {
        self.assembly.begin_log(is_last);
        let mut layout = Layout::default();
        let result = each_line(input, |line, is_whole| layout.add(line, is_whole, &mut |piece| self.piece(piece)));
        layout.finish(&mut |piece| self.piece(piece));
        for (name, line) in mem::take(&mut self.partial) {
            self.line(&Stream { name, depth: NESTING }, &line, false);
        }
        self.assembly.end_log();
        if self.has_strays && !self.assembly.has_whole {
            self.has_strays = false;
            self.troubles.insert(UNKNOWN_FORM.into());
        }
        result
    }

    fn piece(&mut self, piece: Piece) {
        let stream = Stream::default();
        match piece {
            Piece::Line(line, is_whole) => self.line(&stream, &line, is_whole),
            Piece::Json(text) => {
                self.line(&stream, &serde_json::from_str::<Value>(&text).map_or(text, |it| it.to_string()), true)
            }
            Piece::Row(fields) => fields.into_iter().for_each(|field| self.content(&stream, field)),
        }
    }

    fn line(&mut self, stream: &Stream, line: &str, is_whole: bool) {
        let line = &*uncoloured(line.trim_end_matches('\r'));
        let may_open = stream.depth < NESTING;
        if let Some(envelope) = Envelope::from_cri(line).filter(|_| may_open) {
            return self.envelope(stream, envelope, is_whole);
        }
        // An array on one line, or an element of one that has been laid out.
        if may_open
            && line.trim_start().starts_with(['[', '"'])
            && let Ok(value) = serde_json::from_str(line.trim_end().trim_end_matches(','))
        {
            return self.value(stream, &value);
        }
        if let Some(at) = line.find("{\"")
            && let Ok(object) = serde_json::from_str::<Object>(line[at..].trim_end().trim_end_matches(','))
        {
            if self.object(stream, &line[..at], &object) {
                return;
            }
            if may_open {
                self.text(stream, &line[..at], false);
                return object.values().for_each(|value| self.value(stream, value));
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
        let mut is_salvaged = false;
        for record in starts.windows(2).filter_map(|pair| Record::salvage(&line[pair[0]..pair[1]])) {
            self.record(record);
            is_salvaged = true;
        }
        let had_strays = self.has_strays;
        self.text(stream, line, is_whole);
        self.has_strays &= had_strays || !is_salvaged;
    }

    /// Answers whether it is one of our own, or a known envelope.
    fn object(&mut self, stream: &Stream, prefix: &str, object: &Object) -> bool {
        // A shipper may have made our object a field of its own.
        let mut objects = [object].into_iter().chain(object.values().filter_map(Value::as_object));
        if let Some(record) = objects.find_map(Record::parse) {
            self.text(stream, prefix, false);
            self.record(record);
            return true;
        }
        if object.get("MESSAGE").is_some_and(Value::is_null) {
            self.troubles.insert(WITHHELD.into());
        }
        let envelope = Envelope::from_json(prefix, object).filter(|_| stream.depth < NESTING);
        envelope.map(|envelope| self.envelope(stream, envelope, true)).is_some()
    }

    /// Looks through JSON of a shape that is not known.
    fn value(&mut self, stream: &Stream, value: &Value) {
        match value {
            Value::String(text) => self.content(stream, text.clone()),
            Value::Array(values) => values.iter().for_each(|value| self.value(stream, value)),
            Value::Object(object) if !self.object(stream, "", object) => {
                object.values().for_each(|value| self.value(stream, value))
            }
            _ => {}
        }
    }

    /// Takes text whose envelope tells no source.
    fn content(&mut self, stream: &Stream, content: String) {
        self.envelope(stream, Envelope { source: String::new(), content, is_partial: false }, true);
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
            Record::Entry(entry) => self.assembly.whole(*entry),
            Record::Newer(version) => {
                let remedy = format!("this command reads up to {VERSION}: use a newer s2alloc");
                self.troubles.insert(format!("has reports in format version {version}, and {remedy}"));
            }
            Record::Note => {}
        }
    }

    fn text(&mut self, stream: &Stream, text: &str, is_whole: bool) {
        // A build ID's line ends in any text, which is the next report's if the line was cut off.
        let is_alone = |line: &Line| !matches!(line, Line::Build { module: end, .. } | Line::Thread(end) if end.contains(NOTICED_BY));
        if let Some((prefix, line)) = Line::find(text).filter(|(_, line)| is_alone(line) && !plain::is_folded(text)) {
            // Without its end, an offset or a build ID may have lost digits.
            if is_whole || matches!(line, Line::Signature(_)) {
                self.assembly.follow((stream.name.clone(), source(prefix)), line, text);
            }
            return;
        }
        if text.ends_with(" blob data]") && text.contains("s2alloc[") {
            self.troubles.insert(WITHHELD.into());
        }
        let entries = plain::entries(text, is_whole);
        let is_read = entries.iter().any(|(_, entry)| entry.body.signature.is_some());
        self.has_strays |=
            is_whole && !is_read && (has_signature(text) || entries.is_empty() && text.contains(NOTICED_BY));
        for (prefix, entry) in entries {
            self.assembly.first((stream.name.clone(), source(prefix)), entry);
        }
    }
}
