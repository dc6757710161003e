//! What correct programs expect of the allocator that replaces glibc's.
#![cfg(target_env = "gnu")]

mod buffers;
#[path = "../common/mod.rs"]
mod common;
mod faults;
mod forks;
mod host;
mod interface;
mod linking;
mod plugin;
mod process;
mod secrets;
mod space;
mod stack_depth;
mod stress;

use common::{FULL_PROFILES, Run};

/// A program of `tests/c` with its arguments, such as `"limits.c hold_blocks 16 1000"`.
fn program(line: &str) -> Run {
    let mut words = line.split(' ');
    Run::preloaded(common::compile(words.next().unwrap())).args(words)
}

/// The program, once in each of [`FULL_PROFILES`].
fn in_full_profiles(line: &str) -> [Run; 3] {
    FULL_PROFILES.map(|profile| program(line).options(profile))
}

/// Asserts that the program's own checks pass, with no report.
#[track_caller]
fn passes(line: &str) {
    passes_with("", line);
}

/// Like [`passes`], with `S2ALLOC_TEST` set to `hooks`.
#[track_caller]
fn passes_with(hooks: &str, line: &str) {
    for run in in_full_profiles(line) {
        run.hooks(hooks).run().assert_clean();
    }
}
