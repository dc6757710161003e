//! Takes in each report while the program runs: it answers the process, and prints a fault when it is first seen.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use s2alloc::internal::check_folder::coverage::{ANSWERS, SLOTS};
use s2alloc_symbols::Symbols;

use super::console::Console;
use super::folder::{Folder, Position, Posting};
use super::record::Record;
use crate::faults::{Ruling, Suppressions, Verdict, print, rank};

/// How often the processes' own files are looked at, and the longest that a leak waits to be printed.
const SLOW_PACE: Duration = Duration::from_millis(500);

pub struct Judge {
    pub verdict: Verdict,
    pub console: Console,
    symbols: Symbols,
    generates_suppressions: bool,
    /// What has become of each message, and its count so far.
    taken: HashMap<Position, (Option<Ruling>, u64)>,
    /// New leaks with their whereabouts. Those of one search come together, and are printed with the largest first.
    leaks: Vec<(Ruling, String)>,
    last_slow_round: Instant,
    /// Whether some report could not be read as data.
    pub has_unread: bool,
}

impl Judge {
    pub fn new(verdict: Verdict, symbols: Symbols, console: Console, generates_suppressions: bool) -> Self {
        let (taken, leaks, last_slow_round) = (HashMap::new(), Vec::new(), Instant::now());
        Self { verdict, console, symbols, generates_suppressions, taken, leaks, last_slow_round, has_unread: false }
    }

    /// Takes in what has arrived, and answers whether anything had.
    pub fn poll(&mut self, folder: &mut Folder) -> bool {
        let (before, is_slow_round) = (self.taken.len(), self.last_slow_round.elapsed() > SLOW_PACE);
        let mut postings = folder.poll_board();
        if is_slow_round {
            self.last_slow_round = Instant::now();
            postings.extend(folder.poll_files());
        }
        postings.into_iter().for_each(|posting| self.take(posting, folder));
        if is_slow_round || self.taken.len() == before {
            self.print_leaks();
        }
        self.taken.len() != before
    }

    /// Takes in the rest, with the final counts.
    pub fn finish(&mut self, folder: &mut Folder) {
        folder.close().into_iter().for_each(|posting| self.take(posting, folder));
        self.print_leaks();
        let warning =
            |path| format!("s2alloc: warning: {path:?} is no longer the file that ran, so its frames are only offsets");
        self.console.print(&self.symbols.changed().map(warning).collect::<Vec<_>>());
    }

    pub fn has_reports(&self) -> bool {
        self.taken.values().any(|&(_, count)| count != 0)
    }

    fn take(&mut self, Posting { position, process, text, count }: Posting, folder: &Folder) {
        if let Some((ruling, counted)) = self.taken.get_mut(&position) {
            ruling.iter().for_each(|&ruling| self.verdict.repeat(ruling, count.saturating_sub(*counted)));
            *counted = count.max(*counted);
            return;
        }
        let ruling = match Record::parse(&text) {
            Some(record) => self.judge(record, process, count),
            None => {
                // It is a note, or the report of a program that has another release of s2alloc built in.
                self.has_unread |= count != 0;
                self.console.print(&text.lines().map(String::from).collect::<Vec<_>>());
                None
            }
        };
        self.taken.insert(position, (ruling, count));
        if let Position::Board(place) = position {
            let counts = ruling.is_some_and(|ruling| !ruling.is_suppressed);
            folder.coverage.set(ANSWERS + place % SLOTS, 2 * place as u64 + u64::from(counts));
        }
    }

    fn judge(&mut self, record: Record, process: u32, count: u64) -> Option<Ruling> {
        if record.is_word_load() {
            return None;
        }
        let whereabouts = record.whereabouts(process);
        let ruling = self.verdict.add(record.report(process, count), &mut self.symbols)?;
        if ruling.is_new && !ruling.is_suppressed {
            if self.verdict.finding(ruling).facts.is_leak() {
                self.leaks.push((ruling, whereabouts));
            } else {
                self.print(ruling, &whereabouts);
            }
        }
        Some(ruling)
    }

    fn print_leaks(&mut self) {
        let mut leaks = std::mem::take(&mut self.leaks);
        leaks.sort_by_key(|&(ruling, _)| rank(self.verdict.finding(ruling)));
        leaks.iter().for_each(|(ruling, whereabouts)| self.print(*ruling, whereabouts));
    }

    fn print(&mut self, ruling: Ruling, whereabouts: &str) {
        let finding = self.verdict.finding(ruling);
        self.console.announce(finding);
        self.console.print(&print::fault(finding, whereabouts));
        if self.generates_suppressions {
            self.console.print_bare(&Suppressions::generate(finding));
        }
        self.console.print(&[String::new()]);
    }
}
