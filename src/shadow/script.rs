//! Reading choices from bytes. Every string is a script, and past its end it reads as zeros.

use std::format;
use std::string::String;

use super::NO_FAILURES;
use crate::features::contexts::Context;
use crate::heap::small::class::{Class, LARGEST_SMALL};
use crate::options::{Options, PROFILES};
use crate::sys::Tuned;

const K: usize = 1 << 10;

/// The bytes that are left.
pub struct Script<'a>(&'a [u8]);

impl<'a> Script<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self(bytes)
    }

    pub fn rest(&self) -> &'a [u8] {
        self.0
    }

    pub fn take(&mut self, count: usize) -> &'a [u8] {
        let taken;
        (taken, self.0) = self.0.split_at(count.min(self.0.len()));
        taken
    }

    pub fn byte(&mut self) -> u8 {
        self.take(1).first().copied().unwrap_or(0)
    }

    pub fn flag(&mut self) -> bool {
        self.byte() % 2 == 1
    }

    /// A number below `bound`, which is not zero.
    pub fn below(&mut self, bound: usize) -> usize {
        let bytes = (bound - 1).checked_ilog2().map_or(1, |top| top / 8 + 1);
        (0..bytes).fold(0, |number, _| number << 8 | usize::from(self.byte())) % bound
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    /// A size, most often small or at an edge, and now and then one that no system has room for.
    pub fn size(&mut self) -> usize {
        match self.below(32) {
            0..12 => self.below(64),
            12..18 => self.below(K),
            18..22 => Class::new(self.below(80)).slot_size().saturating_sub(self.below(34)),
            22..24 => self.below(LARGEST_SMALL),
            24..26 => LARGEST_SMALL - 16 + self.below(32),
            26..28 => (17 + self.below(16)) * 4 * K - self.below(32),
            28..30 => LARGEST_SMALL + self.below(256 * K),
            30 => self.below(6 * K * K),
            _ => self.pick(&[1 << 60, isize::MAX as usize, usize::MAX]) - self.below(8 * K),
        }
    }

    /// A size to go to from `old`.
    pub fn new_size(&mut self, old: usize) -> usize {
        match self.below(6) {
            0 | 1 => old + self.below(64),
            2 => old.saturating_sub(self.below(64)),
            3 => (old * self.below(16) / 4).min(8 * K * K),
            _ => self.size(),
        }
    }

    pub fn alignment(&mut self) -> usize {
        if self.below(4) == 3 { 1 << self.below(22) } else { 16 }
    }

    /// One of a few contexts, so that each recurs: now and then a named one, and otherwise a call site or none.
    pub fn context(&mut self, by_site: bool) -> Option<Context> {
        match self.below(64) {
            name @ 48.. => Some(Context::Named(name as u64 % 3)),
            number => by_site.then_some(Context::Site { site: number % 4, depth: number / 4 % 3 * 16 }),
        }
    }

    /// A profile, with up to seven keys changed.
    pub fn options(&mut self) -> Options {
        let profile = Options::new(self.pick(&PROFILES).1);
        (0..self.below(8)).fold(profile, |options, _| match self.below(12) {
            0 => options.entropy(self.below(13) as u32),
            1 => options.window(self.pick(&[0, 100, 4 * K, 64 * K, usize::MAX])),
            2 => options.offset_reserve(self.below(51) as u32),
            3 => options.wipe_limit(self.pick(&[0, 1, 64, 4 * K, usize::MAX])),
            4 => options.neighbours(self.below(17) as u32),
            5 => options.quarantine(self.pick(&[0, 1, 500, 16 * K, K * K])),
            6 => options.guard_rate(self.below(101) as u32),
            7 => options.spare(self.below(91) as u32),
            8 => options.limit(1 << (10 + self.below(16))),
            9 => options.sweep(true),
            10 => options.slot_limit(self.pick(&[0, 100 * K, 512 * K])),
            _ => options.contexts(true),
        })
    }

    /// The CPU's own instructions if it has them, three times in four: they are what most programs run.
    pub fn tuned(&mut self) -> Option<Tuned> {
        (self.below(4) != 3).then(Tuned::get)?
    }

    /// Hooks for the features that the kernel lacks.
    pub fn kernel(&mut self) -> String {
        let bits = self.byte();
        let [markers, populate, dontunmap] = [0, 1, 2].map(|bit| bits >> bit & 1);
        format!("{NO_FAILURES},no_guard_markers={markers},no_populate={populate},no_dontunmap={dontunmap}")
    }

    /// Hooks for the system calls that fail from here on, if any do.
    pub fn failures(&mut self) -> Option<String> {
        let when = self.pick(&[None, Some("fail"), Some("fail_from"), Some("fail_rate")])?;
        let (number, call) = (1 + self.below(16), self.pick(&["0", "mmap", "mremap", "mprotect", "madvise"]));
        Some(format!("{NO_FAILURES},{when}={number},fail_only={call}"))
    }
}
