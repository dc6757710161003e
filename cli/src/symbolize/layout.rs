//! Exports in which one entry takes several lines: JSON that has been laid out for people, and CSV.

use std::mem;

use super::input::LONGEST_LINE;
use super::message::NOTICED_BY;
use super::record::START;

/// What some lines come to.
pub enum Piece {
    /// A line as it was, and whether it had its newline.
    Line(String, bool),
    /// An object's lines, joined.
    Json(String),
    /// The fields of a row.
    Row(Vec<String>),
}

#[derive(Default)]
pub struct Layout {
    /// The lines of the object or the row that has begun.
    held: Vec<String>,
    bytes: usize,
    /// That between fields, once the log has been seen to be CSV.
    delimiter: Option<u8>,
    is_in_quotes: bool,
}

/// The delimiter of a row that has a report in a field. Both formats have commas, so such a field is always in quotes.
fn delimiter(line: &str) -> Option<u8> {
    let in_json = line.find("\"{\"\"").filter(|_| line.contains("\"\"signature\"\""));
    let at = in_json.or_else(|| line.find("\"s2alloc: ").filter(|_| !line.trim_start().starts_with(['{', '['])))?;
    let is_json_string = serde_json::from_str::<String>(line.trim().trim_end_matches(',')).is_ok();
    line[..at].bytes().next_back().or(Some(b',')).filter(|byte| b",;\t".contains(byte) && !is_json_string)
}

/// Whether a line has a report outside any quotes, and so is no row, whatever came before it.
fn is_bare_report(line: &str) -> bool {
    line.contains(START) || line.split('"').next().is_some_and(|unquoted| unquoted.contains(NOTICED_BY))
}

fn indentation(line: &str) -> usize {
    line.len() - line.trim_start().len()
}

impl Layout {
    /// Takes a line, and gives `take` whatever is then whole.
    pub fn add(&mut self, line: &str, is_whole: bool, take: &mut dyn FnMut(Piece)) {
        if self.held.is_empty() {
            self.delimiter = delimiter(line).or(self.delimiter.filter(|_| !is_bare_report(line)));
            if self.delimiter.is_none() && line.trim_start_matches('\u{feff}').trim() != "{" {
                return take(Piece::Line(line.into(), is_whole));
            }
        }
        self.held.push(line.trim_start_matches('\u{feff}').into());
        self.bytes += line.len() + 1;
        if let Some(delimiter) = self.delimiter {
            // A row that was cut off must not swallow those after it.
            if self.is_in_quotes && self::delimiter(line).is_some() {
                self.held.pop();
                self.is_in_quotes = false;
                take(Piece::Row(self.row(delimiter)));
                return self.add(line, is_whole, take);
            }
            self.is_in_quotes ^= line.matches('"').count() % 2 == 1;
            if !self.is_in_quotes {
                return take(Piece::Row(self.row(delimiter)));
            }
        } else if self.held.len() > 1 && !line.trim().is_empty() && indentation(line) <= indentation(&self.held[0]) {
            let text = self.held.concat();
            let text = text.trim().trim_end_matches(',');
            if serde_json::from_str::<serde::de::IgnoredAny>(text).is_err() {
                return self.give_up(take);
            }
            (self.held, self.bytes) = Default::default();
            return take(Piece::Json(text.into()));
        }
        if self.bytes > LONGEST_LINE {
            self.give_up(take);
        }
    }

    fn row(&mut self, delimiter: u8) -> Vec<String> {
        let text = mem::take(&mut self.held).join("\n");
        self.bytes = 0;
        let rows = csv::ReaderBuilder::new().has_headers(false).delimiter(delimiter).from_reader(text.as_bytes());
        rows.into_records().flatten().flat_map(|row| row.iter().map(String::from).collect::<Vec<_>>()).collect()
    }

    /// What has begun is no object or row, or is too long. Those within it may be.
    fn give_up(&mut self, take: &mut dyn FnMut(Piece)) {
        /// Each level of objects that is given up reads the same lines again.
        const DEEPEST: usize = 32;
        let Self { held, delimiter, .. } = mem::take(self);
        let mut lines = held.into_iter();
        self.delimiter = delimiter;
        let Some(first) = lines.next() else { return };
        let outer = indentation(&first);
        take(Piece::Line(first, true));
        for line in lines {
            if outer > DEEPEST {
                take(Piece::Line(line, true));
            } else {
                self.add(&line, true, take);
            }
        }
    }

    /// Ends the log.
    pub fn finish(&mut self, take: &mut dyn FnMut(Piece)) {
        while !self.held.is_empty() {
            self.give_up(take);
        }
    }
}
