//! `s2alloc stats`: its figures, its forms, and what it says of a process that it cannot read.
#![cfg(target_env = "gnu")]

#[path = "../../tests/common/mod.rs"]
mod common;
mod live;

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Lines, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStdout, Command, Stdio};

use common::{Outcome, Run, library, run_tool};
use live::{RUST_PROGRAM, Subject, UNREAD, assert_unread, compile, lacks, s2alloc};
use rustix::process::{Pid, WaitId, WaitIdOptions, geteuid, waitid};
use s2alloc::internal::beacon::{WORDS, Word};
use serde_json::{Value, json};

fn case(name: &str) -> Run {
    Run::preloaded(compile("stats.c", &[])).arg(name)
}

fn stats(subject: &Subject) -> Run {
    s2alloc("stats").arg(subject.id())
}

fn reading(subject: &Subject) -> Value {
    serde_json::from_str(&stats(subject).arg("--json").run().assert_clean().stdout).unwrap()
}

/// Asserts that the figures and the table are those that the subject has printed of itself.
fn assert_own_view(subject: &Subject) -> Value {
    let reading = reading(subject);
    let figures: Vec<_> = subject.said.iter().filter(|line| !line.contains(' ')).collect();
    assert_eq!(figures.len(), 12, "{:?}", subject.said);
    for (name, value) in figures.iter().map(|line| line.split_once('=').unwrap()) {
        assert_eq!(reading["heaps"][0][name].to_string(), value, "{name}");
    }
    let is_row = |line: &&str| line.split_whitespace().skip(1).all(|word| word.parse::<u64>().is_ok());
    let own = subject.said.iter().filter_map(|line| line.strip_prefix("s2alloc: "));
    let (own, text): (Vec<_>, _) = (own.filter(is_row).collect(), stats(subject).run().stdout);
    assert!(own.len() > 50, "{:?}", subject.said);
    assert_eq!(
        text.lines()
            .take_while(|line| !line.contains("heap of"))
            .filter(is_row)
            .filter(|line| !line.contains("metadata"))
            .collect::<Vec<_>>(),
        own
    );
    reading
}

/// `s2alloc stats --watch`, at a hundred readings a second.
struct Watch(Child, Lines<BufReader<ChildStdout>>);

impl Watch {
    fn start(subject: &Subject) -> Self {
        let mut command = stats(subject).args(["--json", "--watch", "0.01"]).command();
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let lines = BufReader::new(child.stdout.take().unwrap()).lines();
        Self(child, lines)
    }

    fn next(&mut self) -> Value {
        serde_json::from_str(&self.1.next().expect("the reader goes on").unwrap()).unwrap()
    }

    #[track_caller]
    fn assert_ends(self, reason: &str) {
        self.1.for_each(drop);
        assert_unread(&Outcome::new("--watch".into(), self.0.wait_with_output().unwrap()), reason);
    }
}

#[test]
fn the_figures_are_those_of_s2alloc_stats() {
    for options in ["default", "strict", "fast,contexts=on", "default,sweep=on"] {
        let subject = Subject::start(case("quiet").options(options));
        let reading = assert_own_view(&subject);
        let heap = &reading["heaps"][0];
        assert_eq!((&reading["version"], &reading["process"]), (&json!(1), &json!(subject.id())));
        assert_eq!((&heap["options"], &heap["caches"]), (&json!(options), &json!(3)));
        if options.contains("sweep") {
            assert!(heap["sweeps"] != 0 && heap["quarantined_bytes"] != 0, "{heap}");
        } else {
            assert_eq!(reading["threads"], 3);
        }
    }
}

#[test]
fn faults_are_counted_by_kind_in_every_form() {
    let subject = Subject::start(case("quiet").options("on_error=log log=/dev/null").env("MISTAKES", "1"));
    let heap = &reading(&subject)["heaps"][0];
    assert_eq!(heap["options"], "default,on_error=log,log=/dev/null");
    let faults = ["overflow", "double free", "invalid free"].map(|kind| heap["faults"][kind].as_u64());
    assert_eq!(faults, [Some(2), Some(1), Some(0)]);
    assert!(stats(&subject).run().stdout.contains("faults  double free: 1; overflow: 2\n"));
    let metrics = stats(&subject).arg("--prometheus").run().stdout;
    assert!(
        metrics.lines().any(|line| line.starts_with("s2alloc_faults_total{") && line.ends_with("kind=\"overflow\"} 2"))
    );
}

#[test]
fn a_hundred_readings_a_second_disturb_no_thread_that_starts_allocates_or_ends() {
    let mut subject = Subject::start(case("churn"));
    let (mut watch, mut seen) = (Watch::start(&subject), HashSet::new());
    // Each reading that differs from all before it shows that the process has got on.
    while seen.len() < 200 {
        let heap = &watch.next()["heaps"][0];
        let [live, large, mapped] =
            ["live_bytes", "large_bytes", "mapped_bytes"].map(|name| heap[name].as_u64().unwrap());
        assert!(
            16 << 20 <= large && large <= live && live < 1 << 40 && (16 << 20..1 << 40).contains(&mapped),
            "{heap}"
        );
        seen.insert(live);
    }
    subject.finish();
    watch.assert_ends("has ended");
}

#[test]
fn a_static_program_without_symbols_is_read() {
    let archive = library().with_extension("a");
    let flags = ["-static", "-s", "-Wl,-u,s2alloc_stats,-u,s2alloc_sweep", archive.to_str().unwrap()];
    assert_own_view(&Subject::start(Run::plain(compile("stats.c", &flags)).arg("quiet")));
}

#[test]
fn a_stripped_rust_program_is_read_beside_a_preloaded_heap() {
    let folder = tempfile::tempdir().unwrap();
    let program = folder.path().canonicalize().unwrap().join("stripped");
    run_tool(Command::new("strip").arg(&*RUST_PROGRAM).arg("-o").arg(&program));
    let heaps = |run: Run| -> HashSet<_> {
        let reading = reading(&Subject::start(run));
        let heaps = reading["heaps"].as_array().unwrap().iter();
        heaps.map(|heap| (heap["module"].clone(), heap["large_bytes"].clone())).collect()
    };
    let (own, preloaded) =
        ((json!(program), json!(30_000_000)), (json!(library().canonicalize().unwrap()), json!(20_000_000)));
    assert_eq!(heaps(Run::plain(&program)), [own.clone()].into());
    assert_eq!(heaps(Run::preloaded(&program)), [own, preloaded].into());
}

#[test]
fn a_process_whose_first_thread_has_ended_is_read() {
    assert_ne!(reading(&Subject::start(case("first_thread_ends")))["heaps"][0]["live_blocks"], 0);
}

#[test]
fn names_stay_text_and_promtool_accepts_the_metrics_of_several_processes() {
    let (odd, two_heaps) = (Subject::start(case("oddly_named")), Subject::start(Run::preloaded(&*RUST_PROGRAM)));
    let name = r#"a"b\x5cc\x0a\x1b\xff)"#;
    assert_eq!(reading(&odd)["program"], name);
    assert!(stats(&odd).run().stdout.starts_with(&format!("{name}, process {}, at 2", odd.id())));

    let metrics = stats(&odd).arg(format!("{},{}", two_heaps.id(), odd.id())).arg("--prometheus").run();
    assert!(metrics.assert_clean().stdout.contains(r#"s2alloc_threads{program="a\"b\\x5cc\\x0a\\x1b\\xff)",pid=""#));
    let series: Vec<_> = metrics.stdout.lines().map(|line| line.rsplit_once(' ').unwrap().0).collect();
    assert_eq!(series.iter().collect::<HashSet<_>>().len(), series.len(), "{metrics}");
    assert_eq!(series.iter().filter(|series| series.starts_with("s2alloc_live_bytes{")).count(), 3);
    if !lacks("promtool") {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, &metrics.stdout).unwrap();
        run_tool(Command::new("promtool").args(["check", "metrics"]).stdin(File::open(&file).unwrap()));
    }
}

#[test]
fn one_process_that_cannot_be_read_does_not_hide_the_others() {
    let subject = Subject::start(case("small"));
    let outcome = s2alloc("stats").arg("--json").arg(i32::MAX).arg(subject.id()).run();
    assert_eq!((outcome.status.code(), outcome.stdout.lines().count()), (Some(UNREAD), 1), "{outcome}");
    assert_eq!(outcome.stderr, "s2alloc: error: process 2147483647 does not exist\n");
}

#[test]
fn a_process_without_a_heap_to_read_gets_the_reason() {
    let folder = tempfile::tempdir().unwrap();
    let older = folder.path().join("libs2alloc.so.0");
    fs::copy(compile("stats.c", &["-shared", "-fPIC"]), &older).unwrap();
    let plain = |flags| Run::plain(compile("stats.c", flags)).arg("small");
    for (run, reason) in [
        (plain(&[]), "does not run on s2alloc"),
        (plain(&[]).also_preload(&older), "has an older s2alloc in"),
        (plain(&["-DOLDER"]), "has an older s2alloc in"),
    ] {
        assert_unread(&stats(&Subject::start(run)).run(), reason);
    }
}

#[test]
fn a_thread_and_a_zombie_are_named_as_such() {
    let mut subject = Subject::start(case("quiet"));
    let thread = fs::read_dir(format!("/proc/{}/task", subject.id())).unwrap().last().unwrap().unwrap().file_name();
    assert_unread(&s2alloc("stats").args([thread]).run(), &format!("is only a thread of process {}", subject.id()));
    subject.child.stdin = None;
    waitid(WaitId::Pid(Pid::from_child(&subject.child)), WaitIdOptions::EXITED | WaitIdOptions::NOWAIT).unwrap();
    assert_unread(&stats(&subject).run(), "has ended");
}

#[test]
fn whoever_may_not_debug_a_process_may_not_read_it() {
    const NOBODY: u32 = 65534;
    let (subject, folder) = (Subject::start(case("private")), tempfile::tempdir().unwrap());
    fs::set_permissions(&folder, PermissionsExt::from_mode(0o755)).unwrap();
    let copy = folder.path().join("s2alloc");
    run_tool(Command::new("install").arg(env!("CARGO_BIN_EXE_s2alloc")).arg(&copy));
    let mut command = Run::plain(copy).arg("stats").arg(subject.id()).command();
    if geteuid().is_root() {
        command.uid(NOBODY).gid(NOBODY);
    }
    assert_unread(&Outcome::new(format!("{command:?}"), command.output().unwrap()), "the right to ptrace it");
}

#[test]
fn a_watch_ends_when_the_process_runs_another_program_or_unloads_its_heap() {
    let mut subject = Subject::start(case("replaced"));
    let mut watch = Watch::start(&subject);
    watch.next();
    subject.child.stdin.as_mut().unwrap().write_all(b"\n").unwrap();
    watch.assert_ends("run another program");

    let subject = Subject::start(case("small"));
    let mut watch = Watch::start(&subject);
    watch.next();
    subject.poke(subject.beacon(Word::Itself), 0);
    watch.assert_ends("has unloaded s2alloc");
    // The beacon is now as it was before the first call.
    assert_unread(&stats(&subject).run(), "its heap has not started");
}

#[test]
fn a_watch_takes_its_time_as_people_write_it_and_ends_with_its_reader() {
    let subject = Subject::start(case("small"));
    for words in ["--watch PID", "PID --watch", "--watch 0.01 PID", "--watch=10ms PID"] {
        let words = words.replace("PID", &subject.id().to_string());
        let mut child = s2alloc("stats").args(words.split(' ')).command().stdout(Stdio::piped()).spawn().unwrap();
        let lines = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
        assert_eq!(lines.filter(|line| line.contains(", process ")).take(2).count(), 2, "{words}");
        assert!(child.wait().unwrap().success(), "{words}");
    }
    let other = Subject::start(case("small"));
    let mut both = s2alloc("stats").arg("--watch").args([subject.id(), other.id()].map(|id| id.to_string())).command();
    let mut child = both.stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert!(lines.next().unwrap().contains(&format!(", process {},", subject.id())));
    drop(lines);
    assert!(child.wait().unwrap().success());
    for words in ["", "--watch", "nginx", "0", "1 --watch 0", "1 --watch=-1", "1 --watch nan", "1 --json --prometheus"]
    {
        let outcome = s2alloc("stats").args(words.split_whitespace()).run();
        assert_eq!(outcome.status.code(), Some(2), "{outcome}");
    }
}

#[test]
fn no_damage_to_the_beacon_crashes_or_hangs_the_reader() {
    let subject = Subject::start(case("small"));
    let beacon = subject.beacon(Word::Magic);
    let address = |word: Word| beacon + 8 * word as u64;
    for address in (beacon..).step_by(8).take(WORDS) {
        for value in [0, 8, beacon, 1 << 63, u64::MAX] {
            let before = subject.poke(address, value);
            let outcome = stats(&subject).run();
            assert!(matches!(outcome.status.code(), Some(0 | UNREAD)), "{outcome}");
            subject.poke(address, before);
        }
    }
    // The beacon holds its own address, so as a member of a list it leads to itself.
    for (word, value) in
        [(Word::Tallies, beacon), (Word::TalliesNext, 16), (Word::TalliesCounts, 16), (Word::Classes, 1)]
    {
        subject.poke(address(word), value);
    }
    assert_unread(&stats(&subject).run(), "has no end");
    subject.poke(address(Word::Layout), 77);
    assert_unread(&stats(&subject).run(), "its layout is 77");
}
