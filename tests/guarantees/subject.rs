//! The settings under which a guarantee is tried.

use crate::common::{self, Outcome, Report, Run};

/// Small blocks at the edges of words, classes and pages, then large ones.
pub const ALL_SIZES: &[usize] = &[1, 8, 16, 31, 256, 1000, 4096, 20_000, 65_536, 65_537, 200_000, 1 << 20];
pub const SMALL_SIZES: &[usize] = ALL_SIZES.split_at(9).0;
pub const LARGE_SIZES: &[usize] = ALL_SIZES.split_at(9).1;

/// A language, a configuration and a block size.
#[derive(Clone, Copy, Debug)]
pub struct Subject {
    pub rust: bool,
    pub options: &'static str,
    pub hooks: &'static str,
    pub size: usize,
    /// Whether the thread has its own cache, or is still quiet.
    pub warm: bool,
}

/// Each profile at each size in each language, and a sample of them under each fallback.
///
/// Under emulation a process costs fifty times more, so there only a sample of all that is taken.
pub fn subjects(profiles: &[&'static str], sizes: &[usize]) -> Vec<Subject> {
    let has_c = cfg!(target_env = "gnu");
    let mut all = Vec::new();
    for (i, &size) in sizes.iter().enumerate() {
        for (j, &options) in profiles.iter().enumerate() {
            // Over both languages, each size and profile is seen both warm and quiet.
            let (warm, hooks) = ((i + j) % 2 == 0, "");
            let rust = Subject { rust: true, options, hooks, size, warm };
            all.push(rust);
            all.extend(has_c.then_some(Subject { rust: false, warm: !warm, ..rust }));
        }
    }
    for (i, hooks) in common::FALLBACKS.into_iter().enumerate().filter(|_| has_c) {
        for (j, &size) in sizes.iter().rev().enumerate().step_by(5) {
            let (options, warm) = (profiles[(i + j) % profiles.len()], i % 3 != 0);
            all.push(Subject { rust: false, options, hooks, size, warm });
        }
    }
    let step = if common::emulated() { 7 } else { 1 };
    all.into_iter().step_by(step).collect()
}

impl Subject {
    fn child(&self, program: &str, case: &str, index: usize) -> Run {
        let words = format!("{case} {} {} {index}", self.size, u8::from(self.warm));
        let run = if self.rust {
            Run::case("correct_use_gets_no_report", &format!("{program} {words}"))
        } else {
            Run::preloaded(common::compile(program)).args(words.split(' '))
        };
        run.options(self.options).hooks(self.hooks)
    }

    /// A case of `observe.c` or its twin.
    pub fn observe(&self, case: &str) -> Run {
        self.child("observe.c", case, 0)
    }

    /// Runs a case of `misuse.c` or its twin, which must get as far as the mistake.
    #[track_caller]
    pub fn misuse(&self, case: &str, index: usize) -> Outcome {
        let outcome = self.child("misuse.c", case, index).run();
        assert!(outcome.stdout.contains("armed"), "ended early\n{outcome}");
        outcome
    }

    /// Asserts that the case is reported with the exact address and size of its block.
    #[track_caller]
    pub fn reports_live(&self, case: &str, index: usize, kind: &str) {
        let outcome = self.misuse(case, index);
        let expected = Report { kind: kind.into(), address: outcome.value("block"), size: Some(self.size) };
        assert_eq!(outcome.assert_report(kind), expected, "{outcome}");
    }

    /// Asserts that the case is reported with its freed block, or with the slot around that.
    #[track_caller]
    pub fn reports_freed(&self, case: &str, index: usize, kind: &str) {
        let outcome = self.misuse(case, index);
        let (report, block) = (outcome.assert_report(kind), outcome.value("block"));
        let size = report.size.unwrap_or(0);
        let covers = (report.address..=report.address + size).contains(&block);
        let fits = (self.size..=2 * self.size + 512).contains(&size);
        assert!(covers && fits, "another block is named\n{outcome}");
    }

    /// The first, middle and last byte of the block.
    pub fn bytes(&self) -> Vec<usize> {
        let mut bytes = vec![0, self.size / 2, self.size - 1];
        bytes.dedup();
        bytes
    }
}
