//! Works out how often each fault was seen, from a log that leaves most repeats out.
//!
//! A process counts upwards: it reports the first few, then powers of ten, then its total. An ID does not tell processes
//! apart, since every container has a process 1. So each entry continues the count that is nearest below its own, and
//! where there is none, it starts another.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap, HashSet};

use super::entry::{Entry, Seen};
use super::message::Message;
use crate::faults::facts::Facts;
use crate::faults::{Origin, Report, Stacks, Witnesses};

/// From this repeat on, a plain report has its number.
const NUMBERED: u64 = 5;
/// The most counts that are followed at once for one process ID and kind. A service may have been restarted without end.
const OPEN_RUNS: usize = 1024;

/// What the allocator tells faults apart by.
#[derive(PartialEq, Eq, Hash)]
enum Key<'a> {
    Signature(&'a str),
    /// The size counts only by its magnitude, and only without the stack that allocated.
    Unsigned {
        kind: &'a str,
        stacks: Stacks,
        magnitude: Option<u32>,
    },
    Total(&'a str),
}

impl<'a> Key<'a> {
    fn of(entry: &'a Entry) -> Self {
        let message = Message(&entry.message);
        match (&entry.body.signature, entry.seen) {
            (Some(signature), _) => Self::Signature(signature),
            (None, Seen::InAll(_)) => Self::Total(&entry.message),
            (None, _) => {
                let mut stacks = entry.body.stacks.clone();
                stacks.noticed.retain(|_| message.is_caught_in_the_act());
                let magnitude = message.size().filter(|_| stacks.allocated.is_empty()).map(u64::leading_zeros);
                Self::Unsigned { kind: message.kind(), stacks, magnitude }
            }
        }
    }
}

/// One process's count of one fault, which a later entry may raise.
struct Run<'a> {
    fault: usize,
    first: &'a Entry,
    count: u64,
}

impl Run<'_> {
    /// How well `entry`, which is of `fault`, would continue this count.
    fn fit(&self, entry: &Entry, fault: usize) -> Option<(bool, u64)> {
        let (first, message) = (Message(&self.first.message), Message(&entry.message));
        let fits = match entry.seen {
            Seen::Few => self.fault == fault && self.count < NUMBERED - 1,
            Seen::SoFar(count) => self.fault == fault && self.count < count,
            Seen::InAll(count) if entry.body.signature.is_some() => {
                // A log that has been through `grep` has only first lines, which have no signature.
                let may_be_same = self.first.body.signature.is_none() && first.noticed_by() == message.noticed_by();
                (self.fault == fault || may_be_same) && self.count <= count
            }
            // In version 0.1.0 a total names only the kind and the first call.
            Seen::InAll(count) => first.kind() == message.kind() && (NUMBERED..count).contains(&self.count),
        };
        fits.then(|| (self.fault == fault || first.noticed_by() == message.noticed_by(), self.count))
    }
}

#[derive(Default)]
struct Fault<'a> {
    entries: Vec<&'a Entry>,
    count: u64,
}

impl Fault<'_> {
    /// The fullest of its reports speaks for all.
    fn report(&self) -> Option<Report> {
        let entries = || self.entries.iter();
        let rank = |entry: &&&Entry| (matches!(entry.seen, Seen::InAll(_)), Reverse(entry.body.stacks.items().count()));
        let fullest = entries().min_by_key(rank)?;
        let signature = fullest.body.signature.clone();
        Some(Report {
            message: fullest.message.clone(),
            stacks: fullest.body.stacks.clone(),
            count: self.count,
            facts: Facts {
                leaked: entries().filter_map(|entry| Message(&entry.message).leaked()).reduce(|sum, more| sum + more),
                ..Message(&fullest.message).facts()
            },
            witnesses: Witnesses {
                processes: entries().filter_map(|entry| entry.writer.process).collect(),
                ..Witnesses::default()
            },
            origin: Some(Origin {
                programs: entries().filter_map(|entry| entry.writer.program.clone()).collect(),
                signatures: BTreeSet::from_iter(signature.clone()),
                signature,
                count_is_lower_bound: false,
            }),
        })
    }
}

/// Leaves out what an earlier log has too, as when syslog writes a message to two files.
fn drop_copies(entries: &mut Vec<&Entry>) {
    let mut first_logs = HashMap::new();
    entries.retain(|&entry| {
        let key = (&entry.writer, &entry.message, &entry.body.signature, entry.seen);
        entry.writer.time.is_none() || *first_logs.entry(key).or_insert(entry.log) == entry.log
    });
}

/// Leaves out the cut reports that may be repeats of whole ones, and counts them. Any other is all there is of its fault.
fn drop_cut_repeats(entries: &mut Vec<&Entry>) -> usize {
    let mut whole = HashSet::new();
    for entry in entries.iter().filter(|entry| !entry.is_cut()) {
        let (message, program) = (Message(&entry.message), entry.writer.program.as_deref());
        for size in [message.size(), None] {
            whole.extend([program, None].map(|program| (message.kind(), size, program)));
        }
    }
    let before = entries.len();
    entries.retain(|entry| {
        let message = Message(&entry.message);
        let is_total = matches!(entry.seen, Seen::InAll(_));
        is_total
            || !entry.is_cut()
            || !whole.contains(&(message.kind(), message.size(), entry.writer.program.as_deref()))
    });
    before - entries.len()
}

/// One report for each fault, and the number of reports that were cut off and are not counted.
pub fn tally(entries: &[Entry]) -> (Vec<Report>, usize) {
    let mut entries: Vec<_> = entries.iter().collect();
    drop_copies(&mut entries);
    let cut = drop_cut_repeats(&mut entries);
    // Rotated logs are often named newest first. An entry without a time stays behind the one before it.
    let mut time = None;
    let timed = entries.into_iter().map(|entry| {
        time = entry.writer.time.as_ref().or(time);
        ((time, entry.writer.time.is_none(), entry.writer.time.as_ref().map(|_| entry.seen)), entry)
    });
    let mut entries: Vec<_> = timed.collect();
    entries.sort_by_key(|&(order, _)| order);

    let (mut faults, mut places) = (Vec::<Fault>::new(), HashMap::new());
    let mut processes = HashMap::<_, Vec<Run>>::new();
    for (_, entry) in entries {
        let fault = *places.entry(Key::of(entry)).or_insert(faults.len());
        faults.resize_with(faults.len().max(fault + 1), Fault::default);
        let runs = processes.entry((entry.writer.process, Message(&entry.message).kind())).or_default();
        let best =
            runs.iter().enumerate().filter_map(|(index, run)| Some((run.fit(entry, fault)?, Reverse(index)))).max();
        let mut run = best.map_or(Run { fault, first: entry, count: 0 }, |(_, Reverse(index))| runs.remove(index));
        let count = match entry.seen {
            Seen::Few => run.count + 1,
            Seen::SoFar(count) | Seen::InAll(count) => count,
        };
        let fault = &mut faults[run.fault];
        fault.count = fault.count.saturating_add(count - run.count);
        fault.entries.push(entry);
        run.count = count;
        if !matches!(entry.seen, Seen::InAll(_)) {
            runs.push(run);
            if runs.len() > OPEN_RUNS {
                runs.remove(0);
            }
        }
    }
    (faults.iter().filter_map(Fault::report).collect(), cut)
}
