//! Gives each line of a plain report to the first line of its stream, and hands whole entries on to the tally.

use std::collections::{HashMap, VecDeque};

use super::body::{Body, DEEPEST, Line};
use super::entry::{Entry, Promise, Seen};
use super::tally::{Log, Tally};

/// A report is open to more lines until so many others have begun.
const OPEN: usize = 512;
/// More lines than a report has.
const ORPHANS: usize = 5 * DEEPEST;

/// The stream that a line is of: by its envelopes, and by its prefix.
pub type Source = (String, String);

#[derive(Default)]
pub struct Assembly {
    pub tally: Tally,
    log: Log,
    /// The time and the number of the latest entry.
    order: (Option<String>, u64),
    /// The latest entries, which are not yet in the tally.
    recent: VecDeque<Entry>,
    /// The number of the report that each source may have more lines of.
    open: HashMap<Source, u64>,
    latest: Option<Source>,
    /// The lines since the last first line that no report has taken.
    orphans: VecDeque<(Source, String)>,
    /// Whether this log has its newest line first.
    is_reversed: bool,
    /// Whether it has had a report that is not cut off.
    pub has_whole: bool,
}

/// Whether a line's prefix may be that of a first line, though they differ. The first line may follow output that had
/// no newline, journald prints a prefix only once for a message, and lines may be numbered.
fn is_akin(first: &Source, line: &Source) -> bool {
    let words = |prefix: &str| {
        prefix.split(' ').filter(|word| word.contains(char::is_alphabetic)).collect::<Vec<_>>().join(" ")
    };
    first.0 == line.0 && words(&first.1).contains(&words(&line.1))
}

impl Assembly {
    pub fn begin_log(&mut self, is_last: bool) {
        self.log = Log { number: self.log.number + 1, is_last, is_in_order: is_last && self.log.number == 0 };
        (self.is_reversed, self.has_whole) = (false, false);
    }

    pub fn end_log(&mut self) {
        self.keep_only(0);
        self.orphans.clear();
    }

    fn keep_only(&mut self, count: usize) {
        for entry in self.recent.drain(..self.recent.len().saturating_sub(count)) {
            self.has_whole |= !entry.is_cut() && !matches!(entry.seen, Seen::InAll(_));
            self.tally.add(entry, self.log);
        }
        self.open.retain(|_, number| self.order.1 - *number < count as u64);
    }

    /// Takes an entry that has no more lines. One without a time stays behind the one before it.
    pub fn whole(&mut self, entry: Entry) {
        self.order = (entry.writer.time.clone().or(self.order.0.take()), self.order.1 + 1);
        self.recent.push_back(Entry { order: self.order.clone(), ..entry });
        if self.recent.len() == 2 * OPEN {
            self.keep_only(OPEN);
        }
    }

    fn open_entry(&mut self, source: &Source) -> Option<&mut Entry> {
        let place = self.open.get(source)?.checked_sub(self.recent.front()?.order.1)?;
        self.recent.get_mut(place as usize)
    }

    /// The lines just before a first line, if they make the rest of its report when they are read upwards.
    fn body_above(&self, source: &Source, promise: Promise) -> Option<Body> {
        let own = self.orphans.iter().rev().filter(|(of, _)| is_akin(source, of));
        let mut body = Body::default();
        own.filter_map(|(_, text)| Line::find(text)).all(|(_, line)| body.add(line));
        let has_frames = body.stacks.items().next().is_some();
        (self.is_reversed || has_frames && (body.signature.is_some() || promise != Promise::Signature)).then_some(body)
    }

    /// Takes a first line.
    pub fn first(&mut self, source: Source, mut entry: Entry) {
        let is_total = matches!(entry.seen, Seen::InAll(_));
        let above =
            (!is_total && entry.body.signature.is_none()).then(|| self.body_above(&source, entry.promise)).flatten();
        self.orphans.retain(|(of, _)| !is_akin(&source, of));
        self.is_reversed |= above.is_some();
        self.log.is_in_order &= !self.is_reversed;
        entry.body = above.unwrap_or(entry.body);
        self.whole(entry);
        if !is_total && !self.is_reversed {
            self.open.insert(source.clone(), self.order.1);
            self.latest = Some(source);
        }
    }

    /// Takes a later `line`, which is the end of `text`.
    pub fn follow(&mut self, source: Source, line: Line, text: &str) {
        let akin = self.latest.clone().filter(|latest| is_akin(latest, &source));
        for source in [&source].into_iter().chain(&akin) {
            if self.open_entry(source).is_some_and(|entry| entry.body.add(line)) {
                return;
            }
            // The line may be of a report whose first line is lost, and then so are those that follow it.
            self.open.remove(source);
        }
        if self.orphans.len() == ORPHANS {
            self.orphans.pop_front();
        }
        self.orphans.push_back((source, text.into()));
    }
}
