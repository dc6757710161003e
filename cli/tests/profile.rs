//! `s2alloc profile`: its estimates, the lines that it names, and its files.
#![cfg(target_env = "gnu")]

#[path = "../../tests/common/mod.rs"]
mod common;
mod live;

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::Read;
use std::path::Path;
use std::process::Command;

use common::{Run, library, run_tool};
use flate2::read::GzDecoder;
use live::{RUST_PROGRAM, Subject, UNREAD, assert_unread, compile, lacks, s2alloc, source};
use prost::Message;
use s2alloc::internal::beacon::Word;
use s2alloc_symbols::profile::proto;

/// The mean bytes between samples, in the tests of estimates.
const INTERVAL: u64 = 4096;
const MIB: u64 = 1 << 20;

fn profile(subject: &Subject) -> Run {
    s2alloc("profile").arg(subject.id())
}

fn leaking(program: impl AsRef<Path>) -> Subject {
    Subject::start(Run::preloaded(program).arg("leaking").options("heap_profile=on"))
}

fn printed(run: Run) -> String {
    run.run().assert_clean().stdout.clone()
}

/// The file's samples, summed by their innermost function: blocks and bytes allocated, then blocks and bytes live.
fn by_function(subject: &Subject) -> HashMap<String, [i64; 4]> {
    let (file, mut bytes) = (tempfile::NamedTempFile::new().unwrap(), Vec::new());
    assert_eq!(printed(profile(subject).arg("-o").arg(file.path().display())), "");
    GzDecoder::new(File::open(&file).unwrap()).read_to_end(&mut bytes).unwrap();
    let (profile, mut sums) = (proto::Profile::decode(&*bytes).unwrap(), HashMap::<_, [i64; 4]>::new());
    for sample in &profile.samples {
        let location = profile.locations.iter().find(|location| location.id == sample.location_ids[0]).unwrap();
        let function = profile.functions.iter().find(|function| function.id == location.lines[0].function_id).unwrap();
        let sums = sums.entry(profile.strings[function.name as usize].clone()).or_default();
        sums.iter_mut().zip(&sample.values).for_each(|(sum, value)| *sum += value);
    }
    sums
}

/// Runs a case, and asserts that each function's estimates are near the truth: its blocks' size, how many it has
/// allocated, and how many of those are live.
///
/// Each block is sampled on its own, so with m samples expected, Chernoff's bound puts an error of more than
/// `sqrt(66 / m)` below 2e^-22. There are fewer than 200 such checks, so the false-alarm rate is below 1.2e-7.
#[track_caller]
fn assert_unbiased(options: &str, case: &str, numbers: &[u64], truths: &[(&str, u64, u64, u64)]) {
    let run = Run::preloaded(compile("profile.c", &[])).arg(case).args(numbers.iter().map(u64::to_string));
    let estimates = by_function(&Subject::start(run.options(&format!("{options},heap_profile={INTERVAL}"))));
    for &(function, size, allocated, live) in truths {
        let chance = 1.0 - (-(size as f64) / INTERVAL as f64).exp();
        let truths = [(allocated, 1), (allocated, size), (live, 1), (live, size)];
        for (estimate, (blocks, unit)) in estimates[function].into_iter().zip(truths) {
            let (truth, share) = ((blocks * unit) as f64, (66.0 / (blocks as f64 * chance)).sqrt());
            assert!(blocks == 0 || share < 0.15, "too few samples to show a bias");
            // The thousandth is for the rounding of each sample's weight.
            let allowed = if blocks == 0 { 0.0 } else { truth * (share + 0.001) };
            let error = (estimate as f64 - truth).abs();
            assert!(error <= allowed, "{options} {case} {numbers:?}: {function} has {estimate}, and not {truth}");
        }
    }
}

#[test]
fn estimates_are_unbiased_far_below_near_and_above_the_interval() {
    for (size, count) in [(24, 3_000_000), (1000, 200_000), (4096, 60_000), (10_000, 20_000), (70_000, 6400)] {
        assert_unbiased("default", "one_size", &[size, count], &[("first", size, count, count / 2)]);
    }
}

#[test]
fn estimates_are_unbiased_on_every_path() {
    for options in ["fast", "strict", "contexts=on", "sweep=on", "trace=on"] {
        assert_unbiased(options, "one_size", &[500, 200_000], &[("first", 500, 200_000, 100_000)]);
    }
}

#[test]
fn a_pattern_that_repeats_with_the_interval_misleads_no_estimate() {
    for (one, other, count) in [(INTERVAL - 64, 64, 600_000), (INTERVAL / 2, INTERVAL / 2, 40_000), (500, 501, 200_000)]
    {
        let truths = [("first", one, count, 0), ("second", other, count, count)];
        assert_unbiased("default", "periodic", &[one, other, count], &truths);
    }
}

#[test]
fn threads_that_allocate_less_than_the_interval_count_in_full() {
    // The first are too short to get a cache.
    for (size, each, threads) in [(600, 3, 12_000), (24, 100, 10_000)] {
        assert_unbiased("default", "short_threads", &[size, each, threads], &[("first", size, each * threads, 0)]);
    }
}

#[test]
fn a_resized_block_counts_as_freed_and_allocated_again() {
    // The second pair fits one slot.
    for (from, to, count) in [(300, 2000, 100_000), (1000, 1004, 60_000), (3000, 300, 100_000)] {
        assert_unbiased(
            "default",
            "resizing",
            &[from, to, count],
            &[("first", from, count, 0), ("resized", to, count, count)],
        );
    }
}

/// The frame of the line in `profile.c` that is marked with the name of its `function`.
fn frame(depth: usize, function: &str) -> String {
    let (path, mark) = (source("profile.c"), format!("// line: {function}"));
    let line = fs::read_to_string(&path).unwrap().lines().position(|line| line.ends_with(&mark)).unwrap() + 1;
    format!("    #{depth} {function} at {}:{line}", path.display())
}

#[track_caller]
fn assert_leak_leads(text: &str) {
    let head = "64.0 MiB in 4 blocks (66.7%), of 64.0 MiB in 4 blocks ever allocated at:";
    assert_eq!(
        text.lines().skip(2).take(3).collect::<Vec<_>>(),
        [head, &frame(0, "inlined"), &frame(1, "leak")],
        "{text}"
    );
}

#[test]
fn the_stacks_that_hold_most_come_first_with_their_lines() {
    let subject = leaking(compile("profile.c", &[]));
    let text = printed(profile(&subject));
    assert!(
        text.lines().next().unwrap().ends_with("about 96.0 MiB in 5 blocks live, from a sample in every 512.0 KiB"),
        "{text}"
    );
    assert_leak_leads(&text);
    assert!(text.contains("#0 first at ") && !text.contains("#0 second at "), "{text}");
    let text = printed(profile(&subject).args(["-n", "1"]));
    assert!(text.ends_with("\n32.0 MiB in 1 block (33.3%) at 1 other stack\n") && !text.contains("#0 first"), "{text}");
}

#[test]
fn a_stripped_program_gets_its_lines_from_a_debug_dir() {
    let (folder, built) = (tempfile::tempdir().unwrap(), compile("profile.c", &["-Wl,--build-id"]));
    let program = folder.path().join("stripped");
    run_tool(Command::new("strip").arg(&built).arg("-o").arg(&program));
    run_tool(Command::new("objcopy").arg("--only-keep-debug").arg(&built).arg(folder.path().join("kept.debug")));
    let subject = leaking(&program);
    let text = printed(profile(&subject));
    assert!(text.contains("/stripped+0x") && !text.contains("profile.c"), "{text}");
    assert_leak_leads(&printed(profile(&subject).arg("--debug-dir").arg(folder.path().display())));
}

#[test]
fn a_program_that_has_been_replaced_on_disk_keeps_its_lines() {
    for flag in ["-Wl,--build-id", "-Wl,--build-id=none"] {
        let folder = tempfile::tempdir().unwrap();
        let program = folder.path().join("server");
        let install = |built: &Path| run_tool(Command::new("install").arg(built).arg(&program));
        install(&compile("profile.c", &[flag]));
        let subject = leaking(&program);
        install(&compile("stats.c", &[]));
        assert_leak_leads(&printed(profile(&subject)));
    }
}

#[test]
fn the_allocators_own_frames_are_left_out_where_it_is_linked_in() {
    let archive = library().with_extension("a");
    let run = Run::plain(compile("profile.c", &[archive.to_str().unwrap()])).arg("leaking");
    assert_eq!(by_function(&Subject::start(run.options("heap_profile=on"))).keys().count(), 3);
}

#[test]
fn both_heaps_of_a_rust_program_are_in_its_profile() {
    let subject = Subject::start(Run::preloaded(&*RUST_PROGRAM).options("heap_profile=on"));
    let text = printed(profile(&subject));
    let stacks: Vec<_> = text.split("\n\n").skip(1).collect();
    assert!(
        stacks[0].starts_with("28.6 MiB in 1 block") && stacks[0].lines().nth(2).unwrap().contains("::hoard at "),
        "{text}"
    );
    assert!(
        stacks[1].starts_with("19.1 MiB in 1 block") && stacks[1].lines().nth(1).unwrap().contains("::main at "),
        "{text}"
    );
}

#[test]
fn pprof_reads_a_profile_and_compares_two() {
    if lacks("go") {
        return;
    }
    let (mut subject, folder) =
        (leaking(compile("profile.c", &["-Wl,--build-id=0x0123456789abcdef"])), tempfile::tempdir().unwrap());
    printed(profile(&subject).arg("-o").arg(folder.path().join("before").display()));
    subject.go_on();
    fs::write(folder.path().join("after"), profile(&subject).args(["-o", "-"]).command().output().unwrap().stdout)
        .unwrap();
    let pprof = |words: &str| {
        let mut go = Command::new("go");
        let output = go.args(["tool", "pprof", "-top"]).args(words.split(' ')).current_dir(&folder).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let text = String::from_utf8(output.stdout).unwrap();
        let rows = text.lines().skip_while(|line| !line.contains("flat%")).skip(1);
        let rows = rows.map(|row| row.split_whitespace().collect::<Vec<_>>()).filter(|row| row[0] != "0");
        (rows.map(|row| format!("{} {}", row[0], row[5..].join(" "))).collect::<Vec<_>>(), text.clone())
    };
    let (rows, text) = pprof("after");
    assert!(text.contains("Type: inuse_space") && text.contains("Build ID: 0123456789abcdef"), "{text}");
    assert_eq!(rows, ["128MB inlined (inline)", "32MB first"]);
    assert_eq!(pprof("-diff_base before after").0, ["64MB inlined (inline)"]);
    assert_eq!(pprof("-sample_index=alloc_space before").0, ["128MB second", "64MB inlined (inline)", "32MB first"]);
    assert_eq!(pprof("-sample_index=inuse_objects before").0, ["4 inlined (inline)", "1 first"]);
}

#[test]
fn a_profile_can_be_taken_while_threads_start_allocate_and_end() {
    let run = Run::preloaded(compile("stats.c", &[])).arg("churn");
    let mut subject = Subject::start(run.options("heap_profile=16k"));
    let mut allocated = 0;
    for _ in 0..20 {
        let sums = by_function(&subject);
        assert!(sums.values().map(|sums| sums[3]).sum::<i64>() >= 16 * MIB as i64);
        let now = sums.values().map(|sums| sums[1]).sum();
        assert!(now >= std::mem::replace(&mut allocated, now));
    }
    subject.finish();
}

#[test]
fn an_error_names_the_missing_option_or_the_file() {
    let program = compile("profile.c", &[]);
    assert_unread(&profile(&Subject::start(Run::preloaded(&program).arg("leaking"))).run(), "heap_profile=on");
    assert_unread(&profile(&leaking(&program)).args(["-o", "/nowhere/heap"]).run(), "cannot write /nowhere/heap");
}

#[test]
fn no_damage_to_an_account_crashes_or_hangs_the_reader() {
    const DEPTH: u64 = 5 * 8;
    let subject = leaking(compile("profile.c", &[]));
    let account = subject.peek(subject.peek(subject.beacon(Word::Accounts)) + 8);
    let module = subject.peek(account + DEPTH + 8);
    for address in (account..).step_by(8).take(8).chain((module..).step_by(8).take(4)) {
        for value in [0, 1, account, u64::MAX] {
            let before = subject.poke(address, value);
            for outcome in [profile(&subject).run(), profile(&subject).args(["-o", "/dev/null"]).run()] {
                assert!(matches!(outcome.status.code(), Some(0 | UNREAD)), "{outcome}");
            }
            subject.poke(address, before);
        }
    }
    subject.poke(account + DEPTH, 0);
    assert!(printed(profile(&subject)).contains("\n    (stacks that could not be kept)\n"));
    assert_eq!(by_function(&subject)["(stacks that could not be kept)"][3], 64 * MIB as i64);
}
