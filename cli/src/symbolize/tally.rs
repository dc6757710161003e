//! Works out how often each fault was seen, from a log that leaves most repeats out, in memory that does not grow with them.
//!
//! A process counts upwards: it reports the first few, then powers of ten, then its total. An ID does not tell processes
//! apart, since every container has a process 1. So each entry continues the count that is nearest below its own, and
//! where there is none, it starts another. Logs may come in any order.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::hash::BuildHasher;

use super::entry::{Entry, Seen};
use super::message::Message;
use crate::faults::facts::{Facts, Leaked};
use crate::faults::{Origin, Report, Stacks, Witnesses};

/// From this repeat on, a plain report has its number, and later ones may be left out.
const NUMBERED: u64 = 5;
/// The most names of threads that are kept for a fault.
const THREADS: usize = 64;

/// What the allocator tells faults apart by.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Key {
    Signature(String),
    /// The size counts only by its magnitude, and only without the stack that allocated.
    Unsigned {
        kind: String,
        stacks: Stacks,
        magnitude: Option<u32>,
    },
    Total(String),
}

impl Key {
    fn of(entry: &Entry, facts: &Facts) -> Self {
        match (&entry.body.signature, entry.seen) {
            (Some(signature), _) => Self::Signature(signature.clone()),
            (None, Seen::InAll(_)) => Self::Total(entry.message.clone()),
            (None, _) => {
                let mut stacks = entry.body.stacks.clone();
                stacks.noticed.retain(|_| facts.is_caught_in_the_act());
                let magnitude = facts.size.filter(|_| stacks.allocated.is_empty()).map(u64::leading_zeros);
                Self::Unsigned { kind: facts.kind.clone(), stacks, magnitude }
            }
        }
    }
}

/// A report's kind, size and program: all that tells whether one that is cut off may repeat a whole one.
type Likeness = (String, Option<u64>, Option<String>);

/// The entries that have one key; or of those that are cut off, one key and one likeness.
struct Group {
    key: Key,
    cut: Option<Likeness>,
    fullest: Entry,
    leaked: Option<Leaked>,
    programs: BTreeSet<String>,
    threads: BTreeSet<String>,
    /// How many entries each process has written with each count.
    entries: BTreeMap<(Option<u32>, Seen), u64>,
    /// The count of each process's latest entry, from which one without a number gets its own.
    latest: BTreeMap<Option<u32>, u64>,
}

/// The lowest speaks for all.
fn rank(entry: &Entry) -> impl Ord {
    (matches!(entry.seen, Seen::InAll(_)), Reverse(entry.body.stacks.items().count()), &entry.order)
}

/// So many counts of one fault, all alike, which a later entry may raise.
struct Run {
    group: usize,
    count: u64,
    copies: u64,
}

/// What the runs of one group come to.
#[derive(Default)]
struct Sum {
    count: u64,
    is_lower_bound: bool,
    processes: BTreeSet<u32>,
}

/// The log that an entry is in.
#[derive(Clone, Copy, Default)]
pub struct Log {
    pub number: usize,
    pub is_last: bool,
    /// Whether it is the only one, and has its oldest line first.
    pub is_in_order: bool,
}

#[derive(Default)]
pub struct Tally {
    groups: Vec<Group>,
    places: HashMap<(Key, Option<Likeness>), usize>,
    whole: HashSet<Likeness>,
    /// The log in which each entry was first, by its hash. It is kept only while more logs are to come.
    first_logs: HashMap<u64, usize>,
}

impl Tally {
    pub fn is_empty(&self) -> bool {
        self.groups.is_empty()
    }

    /// Counts an entry, unless an earlier log has it too, as when syslog writes a message to two files.
    pub fn add(&mut self, entry: Entry, log: Log) {
        if entry.writer.time.is_some() {
            let hash =
                self.places.hasher().hash_one((&entry.writer, &entry.message, &entry.body.signature, entry.seen));
            if self.first_logs.get(&hash).is_some_and(|&first| first != log.number) {
                return;
            }
            self.first_logs.extend((!log.is_last).then_some((hash, log.number)));
        }
        let (facts, program) = (Message(&entry.message).facts(), &entry.writer.program);
        if !entry.is_cut() {
            for size in [facts.size, None] {
                self.whole.extend([program.clone(), None].map(|program| (facts.kind.clone(), size, program)));
            }
        }
        let is_cut = entry.is_cut() && !matches!(entry.seen, Seen::InAll(_));
        let (key, cut) = (Key::of(&entry, &facts), is_cut.then(|| (facts.kind.clone(), facts.size, program.clone())));
        let place = *self.places.entry((key.clone(), cut.clone())).or_insert(self.groups.len());
        if place == self.groups.len() {
            let (leaked, programs, threads, entries, latest) = Default::default();
            self.groups.push(Group { key, cut, fullest: entry.clone(), leaked, programs, threads, entries, latest });
        }
        let group = &mut self.groups[place];
        group.count(entry.writer.process, entry.seen, log.is_in_order);
        group.leaked = group.leaked.into_iter().chain(facts.leaked).reduce(|sum, more| sum + more);
        group.programs.extend(program.clone());
        group.threads.extend(entry.body.thread.clone().filter(|_| group.threads.len() < THREADS));
        if rank(&entry) < rank(&group.fullest) {
            group.fullest = entry;
        }
    }

    /// How well an entry of `group` that says `seen` would continue a run.
    fn fit(&self, run: &Run, group: &Group, seen: Seen) -> Option<(bool, u64)> {
        let first = &self.groups[run.group];
        let is_same = first.key == group.key;
        let has_same_call =
            Message(&first.fullest.message).noticed_by() == Message(&group.fullest.message).noticed_by();
        let fits = match (seen, &group.key) {
            (Seen::Few, _) => false,
            (Seen::SoFar(count), _) => is_same && run.count < count,
            (Seen::InAll(count), Key::Signature(_)) => {
                // A log that has been through `grep` has only first lines, which have no signature.
                (is_same || !matches!(first.key, Key::Signature(_)) && has_same_call) && run.count <= count
            }
            // In version 0.1.0 a total names only the kind and the first call.
            (Seen::InAll(count), _) => (NUMBERED..count).contains(&run.count),
        };
        (fits && run.copies != 0).then_some((is_same || has_same_call, run.count))
    }

    /// Adds up the `entries` of one process ID and kind, which come by rising count: each with its group and its copies.
    fn add_up(&self, process: Option<u32>, entries: &[(Seen, usize, u64)], sums: &mut [Sum]) {
        let mut runs = BTreeMap::<usize, Vec<Run>>::new();
        for &(seen, group, mut copies) in entries {
            let (Seen::SoFar(count) | Seen::InAll(count)) = seen else { continue };
            while copies != 0 {
                // Only a total may be of another group than its run.
                let others = matches!(seen, Seen::InAll(_)).then_some(0..=usize::MAX);
                let best = |groups| {
                    let all = runs.range(groups).flat_map(|(_, runs)| runs.iter().enumerate());
                    all.filter_map(|(index, run)| {
                        Some((self.fit(run, &self.groups[group], seen)?, Reverse((run.group, index))))
                    })
                    .max()
                };
                let best = best(group..=group).or_else(|| best(others?)).map(|(_, Reverse(place))| place);
                let mut fresh = Run { group, count: 0, copies };
                let run = best.and_then(|(group, index)| runs.get_mut(&group)?.get_mut(index)).unwrap_or(&mut fresh);
                let (raised, sum) =
                    (Run { group: run.group, count, copies: copies.min(run.copies) }, &mut sums[run.group]);
                sum.count = sum.count.saturating_add((count - run.count).saturating_mul(raised.copies));
                sum.processes.extend(process);
                (run.copies, copies) = (run.copies - raised.copies, copies - raised.copies);
                let own = runs.entry(raised.group).or_default();
                own.retain(|run| run.copies != 0);
                own.extend(matches!(seen, Seen::SoFar(_)).then_some(raised));
            }
        }
        for run in runs.values().flatten().filter(|run| run.count >= NUMBERED) {
            sums[run.group].is_lower_bound = true;
        }
    }

    /// The reports, in the order of their times; and the number of entries that are cut off and are not counted, since they may
    /// repeat whole ones. Any other that is cut off is all there is of its fault.
    pub fn reports(&self) -> (Vec<Report>, u64) {
        let (mut by_process, mut cut) = (BTreeMap::<_, Vec<_>>::new(), 0);
        for (index, group) in self.groups.iter().enumerate() {
            if group.cut.as_ref().is_some_and(|likeness| self.whole.contains(likeness)) {
                cut += group.entries.values().sum::<u64>();
                continue;
            }
            for (&(process, seen), &copies) in &group.entries {
                by_process
                    .entry((process, Message(&group.fullest.message).kind()))
                    .or_default()
                    .push((seen, index, copies));
            }
        }
        let mut sums: Vec<_> = self.groups.iter().map(|_| Sum::default()).collect();
        for ((process, _), mut entries) in by_process {
            entries.sort_unstable();
            self.add_up(process, &entries, &mut sums);
        }
        let mut counted: Vec<_> = self.groups.iter().zip(sums).filter(|(_, sum)| sum.count != 0).collect();
        counted.sort_by_key(|(group, _)| &group.fullest.order);
        (counted.into_iter().map(|(group, sum)| group.report(sum)).collect(), cut)
    }
}

impl Group {
    fn count(&mut self, process: Option<u32>, seen: Seen, is_in_order: bool) {
        let last = self.latest.remove(&process).unwrap_or(0).min(NUMBERED);
        let seen = if seen == Seen::Few { Seen::SoFar(if last + 1 < NUMBERED { last + 1 } else { 1 }) } else { seen };
        if let Seen::SoFar(count) = seen {
            self.latest.insert(process, count);
            // Version 0.1.0 names no process. Where its first reports are lost, it must not continue a later one's count.
            let has_none_whole = !self.entries.contains_key(&(None, Seen::SoFar(NUMBERED - 1)));
            for lost in (last + 1..count.min(NUMBERED)).filter(|_| process.is_none() && is_in_order && has_none_whole) {
                *self.entries.entry((None, Seen::SoFar(lost))).or_default() += 1;
            }
        }
        *self.entries.entry((process, seen)).or_default() += 1;
    }

    fn report(&self, Sum { count, is_lower_bound, processes }: Sum) -> Report {
        let Entry { message, body, .. } = &self.fullest;
        Report {
            message: message.clone(),
            facts: Facts { leaked: self.leaked, ..Message(message).facts() },
            stacks: body.stacks.clone(),
            count,
            witnesses: Witnesses { processes, threads: self.threads.clone(), ..Witnesses::default() },
            origin: Some(Origin {
                programs: self.programs.clone(),
                signature: body.signature.clone(),
                signatures: body.signature.iter().cloned().collect(),
                count_is_lower_bound: is_lower_bound,
            }),
        }
    }
}
