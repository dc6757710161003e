//! How much of a run was examined, and what would have examined more.

use s2alloc::internal::check_folder::coverage::*;
use serde::Serialize;

use crate::text::{counted, escaped, listed};

/// A process, by its ID and its command line.
#[derive(Serialize)]
pub struct Named {
    pub process: u32,
    pub command: String,
}

impl Named {
    /// `command` ends at its first NUL, if it has one.
    pub fn new(process: u32, command: &[u8]) -> Self {
        Self { process, command: escaped(command.split(|&byte| byte == 0).next().unwrap_or(command)).into() }
    }
}

#[derive(Default, Serialize)]
pub struct Coverage {
    /// The programs whose heap was s2alloc's. Each `exec` starts one.
    pub programs_examined: u64,
    pub blocks: u64,
    pub guarded_blocks: u64,
    /// From 0 to 1.
    pub guarded_share: f64,
    pub watchpoints_refused: bool,
    /// Whether leaks were to be looked for at all.
    pub leaks_wanted: bool,
    /// The processes that had no search for them, and how many more there were.
    pub unsearched: Vec<Named>,
    pub unsearched_unnamed: u64,
    /// The processes that outlived the command.
    pub still_running: Vec<Named>,
    /// What was not checked, in words, each with its remedy.
    pub gaps: Vec<String>,
}

fn named(processes: &[Named]) -> String {
    listed(processes.iter().map(|named| format!("{} `{}`", named.process, named.command)))
}

fn processes(count: u64) -> String {
    counted(count, "process", "processes")
}

/// What the run was asked to do.
pub struct Asked {
    pub leaks: bool,
    pub guard_all: bool,
    /// Whether the program was chosen out by `--only` or `--except`, if it was not examined.
    pub is_choosy: bool,
}

impl Coverage {
    /// Reads the `words` that the processes have shared, unless there was no room for them.
    pub fn new(words: &[u64], asked: &Asked, still_running: Vec<Named>) -> Self {
        let mut coverage = Self { leaks_wanted: asked.leaks, still_running, ..Self::default() };
        if words.len() < WORDS {
            coverage.gaps.push(
                "how much was examined is not known (make room in TMPDIR, or raise the limit on file size)".into(),
            );
            return coverage;
        }
        coverage.programs_examined = words[EXAMINED];
        (coverage.guarded_blocks, coverage.blocks) = (words[GUARDED], words[GUARDED].saturating_add(words[UNGUARDED]));
        coverage.guarded_share =
            if coverage.blocks == 0 { 1.0 } else { words[GUARDED] as f64 / coverage.blocks as f64 };
        coverage.watchpoints_refused = words[WATCHPOINTS_REFUSED] != 0;
        let owing = words[OWING..][..SLOTS].iter().zip(words[COMMANDS..].chunks(COMMAND_WORDS));
        let owing = owing.filter(|&(&process, _)| process != 0).map(|(&process, command)| {
            Named::new(process as u32, &command.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>())
        });
        (coverage.unsearched, coverage.unsearched_unnamed) = (owing.collect(), words[UNLISTED]);
        coverage.gaps = coverage.find_gaps(asked);
        coverage
    }

    /// Whether it is known that no heap was s2alloc's.
    pub fn is_blind(&self) -> bool {
        self.programs_examined == 0 && self.blocks == 0 && self.guarded_share != 0.0
    }

    fn find_gaps(&self, asked: &Asked) -> Vec<String> {
        let mut gaps = Vec::new();
        if self.is_blind() {
            gaps.push(String::from(if asked.is_choosy {
                "no program was examined (see that --only and --except name the right ones)"
            } else {
                "the program could not be examined (link it dynamically and without an allocator of its own, or with libs2alloc.a)"
            }));
        }
        if self.guarded_blocks < self.blocks {
            let remedy = if asked.guard_all { "raise vm.max_map_count" } else { "give --guard-all" };
            // It is rounded down, so that some are never all.
            let percent = (self.guarded_share * 1000.0).floor() / 10.0;
            gaps.push(format!("{percent}% of the blocks were guarded ({remedy}, or build with `s2alloc cc`)"));
        }
        if self.watchpoints_refused {
            let remedy = "allow perf_event_open, or build with `s2alloc cc`";
            gaps.push(format!("watchpoints were refused, so a read just outside a block can pass ({remedy})"));
        }
        if let count @ 1.. = self.unsearched_unnamed.saturating_add(self.unsearched.len() as u64) {
            let remedy = "end each by exit, SIGTERM or SIGINT";
            gaps.push(format!("{} had no search for leaks: {} ({remedy})", processes(count), named(&self.unsearched)));
        }
        if !self.still_running.is_empty() {
            let (count, names) = (processes(self.still_running.len() as u64), named(&self.still_running));
            gaps.push(format!("{count} had not ended: {names} (wait for each, and keep a daemon in the foreground)"));
        }
        gaps
    }

    /// The clauses for the last line.
    pub fn clauses(&self) -> Vec<String> {
        let is_all = self.blocks != 0 && self.guarded_blocks == self.blocks;
        let all = is_all.then(|| "100% of the blocks were guarded".into());
        let unasked =
            (!self.leaks_wanted && !self.is_blind()).then(|| "leaks were not looked for (give --leaks)".into());
        all.into_iter().chain(self.gaps.iter().cloned()).chain(unasked).collect()
    }
}
