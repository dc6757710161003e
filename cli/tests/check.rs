//! `s2alloc check`: the source lines that it names, its counts, and how it ends.
#![cfg(target_env = "gnu")]

#[path = "../../tests/common/mod.rs"]
mod common;

#[path = "check/suites/accesses.rs"]
mod accesses;
#[path = "check/suites/choosing.rs"]
mod choosing;
#[path = "check/suites/crashes.rs"]
mod crashes;
#[path = "check/suites/leaks.rs"]
mod leaks;
#[path = "check/suites/logs.rs"]
mod logs;
#[path = "check/suites/mismatches.rs"]
mod mismatches;
#[path = "check/suites/tools.rs"]
mod tools;
#[path = "check/suites/trust.rs"]
mod trust;

use std::ffi::OsStr;
use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use common::{Outcome, Run, library};
use serde_json::Value;

const FAULTS_FOUND: i32 = 99;
const PLANTED: [&str; 3] = ["overflow", "double free", "write after free"];
/// Leaves only the checks that find damage after the fact.
const UNGUARDED: [&str; 2] = ["-o", "guard_budget=0,sample=0,copies=off"];

fn check() -> Run {
    Run::plain(env!("CARGO_BIN_EXE_s2alloc")).env("S2ALLOC_LIBRARY", library()).arg("check")
}

fn source(file: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/check").join(file)
}

fn compile(file: &str, flags: &[&str]) -> PathBuf {
    common::compile_with(source(file).to_str().unwrap(), flags)
}

fn succeed(command: &mut Command) {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}\n{}", String::from_utf8_lossy(&output.stderr));
}

/// Builds `planted.rs` with Cargo, with S2Alloc as its global allocator or on the C library's `malloc`.
fn build_rust(profile: &str, global: bool) -> PathBuf {
    let name = if global { "planted-global" } else { "planted" };
    let features = if global { "['global']" } else { "[]" };
    let targets = format!(
        "[[bin]]\nname = '{name}'\npath = {:?}\n[features]\nglobal = []\ndefault = {features}\n",
        source("planted.rs")
    );
    common::build_dependent(name, &targets, profile).join(name)
}

/// Runs the words under `check`, and reads the JSON.
fn checked(program: &Path, arguments: &[&str]) -> (Outcome, Value) {
    checked_with(&[], program, arguments)
}

fn checked_with(flags: &[&str], program: &Path, arguments: &[&str]) -> (Outcome, Value) {
    let json = tempfile::NamedTempFile::new().unwrap();
    let outcome = check().args(flags).arg("--json").args([json.path(), "--".as_ref(), program]).args(arguments).run();
    let document = serde_json::from_slice(&fs::read(&json).unwrap()).unwrap_or_else(|_| panic!("no JSON\n{outcome}"));
    (outcome, document)
}

/// Standard error without the last line, if that only says that this machine has no watchpoints.
fn said(outcome: &Outcome) -> &str {
    let excuse =
        outcome.stderr.rfind("s2alloc: no ").filter(|&at| outcome.stderr[at..].contains("watchpoints were refused"));
    &outcome.stderr[..excuse.unwrap_or(outcome.stderr.len())]
}

#[track_caller]
fn assert_passed(outcome: &Outcome) -> &Outcome {
    assert!(outcome.status.success() && said(outcome).is_empty(), "{outcome}");
    outcome
}

fn faults(document: &Value) -> &[Value] {
    document["faults"].as_array().unwrap()
}

fn counts(document: &Value) -> Vec<(&str, u64)> {
    faults(document).iter().map(|fault| (fault["kind"].as_str().unwrap(), fault["count"].as_u64().unwrap())).collect()
}

fn marked_line(file: &str, mark: &str) -> Option<usize> {
    Some(fs::read_to_string(source(file)).unwrap().lines().position(|line| line.contains(mark))? + 1)
}

fn is_at(frame: &Value, file: &str, line: usize) -> bool {
    frame["file"].as_str().is_some_and(|path| path.ends_with(file)) && frame["line"] == line
}

/// Whether a stack enters `file` at the line with `mark`. Only the function of the standard library that was called may
/// come before.
fn enters_at(stack: &Value, file: &str, mark: &str) -> bool {
    let mut frames = stack.as_array().unwrap().iter().take(2);
    let frame = frames.find(|frame| frame["file"].as_str().is_some_and(|path| path.ends_with(file)));
    frame.is_some_and(|frame| is_at(frame, file, marked_line(file, mark).unwrap()))
}

/// Asserts that a fault's stacks enter `file` at the lines marked `NAME: STACK`, and that those are printed.
fn assert_stacks(fault: &Value, file: &str, name: &str, outcome: &Outcome) {
    let message = fault["message"].as_str().unwrap();
    let is_access = ["the access itself", "a watchpoint", "cpy"].iter().any(|call| message.ends_with(call));
    let stacks =
        [("allocated", "allocated"), ("freed", "freed"), ("noticed", if is_access { "accessed" } else { "noticed" })];
    // Only some machines have watchpoints.
    let written = fault["written"][0].is_object().then_some(("written", "accessed"));
    for (stack, mark) in stacks.into_iter().chain(written) {
        let mark = format!("{name}: {mark}");
        let Some(line) = marked_line(file, &mark) else {
            assert_ne!(stack, "allocated", "{file} marks no line for {name}");
            continue;
        };
        assert!(enters_at(&fault[stack], file, &mark), "{mark}\n{outcome}");
        assert!(
            [&outcome.stdout, &outcome.stderr].iter().any(|text| text.contains(&format!("{file}:{line}\n"))),
            "{outcome}"
        );
    }
}

/// Asserts that the planted faults are found once each and at their lines, whether their blocks are guarded or not.
fn assert_planted(program: &Path, arguments: &[&str], file: &str) -> [Outcome; 2] {
    [(&[][..], "bad access"), (&UNGUARDED, PLANTED[2])].map(|(flags, stale_write)| {
        let (outcome, document) = checked_with(flags, program, arguments);
        assert_eq!((outcome.status.code(), &*outcome.stdout), (Some(FAULTS_FOUND), "done\n"), "{outcome}");
        assert_eq!(counts(&document), [(PLANTED[0], 1), (PLANTED[1], 1), (stale_write, 1)], "{outcome}");
        faults(&document).iter().zip(PLANTED).for_each(|(fault, name)| assert_stacks(fault, file, name, &outcome));
        outcome
    })
}

fn assert_printed(outcomes: &[Outcome], text: &str) {
    outcomes.iter().for_each(|outcome| assert!(outcome.stderr.contains(text), "{outcome}"));
}

#[test]
fn the_lines_of_a_c_program_are_named() {
    for flags in [&["-O0"][..], &["-O2", "-fomit-frame-pointer"], &["-O2", "-no-pie"]] {
        assert_printed(&assert_planted(&compile("planted.c", flags), &[], "planted.c"), "#0 double_free at ");
    }
}

#[test]
#[ignore = "needs a C++ compiler"]
fn the_lines_of_a_cpp_program_are_named() {
    for level in ["-O0", "-O2"] {
        let outcomes = assert_planted(&compile("planted.cc", &[level]), &[], "planted.cc");
        assert_printed(&outcomes, "planted::overflow(unsigned long) at ");
    }
}

#[test]
fn the_lines_of_a_rust_program_are_named() {
    for (profile, global) in [("dev", false), ("release", false), ("dev", true), ("release", true)] {
        let program = build_rust(profile, global);
        assert_printed(&assert_planted(&program, &[], "planted.rs"), "::write_after_free at ");

        let (outcome, document) = checked(&program, &["large"]);
        assert_eq!(
            (outcome.status.code(), counts(&document)),
            (Some(FAULTS_FOUND), vec![("bad access", 1)]),
            "{outcome}"
        );
        assert_stacks(&faults(&document)[0], "planted.rs", "bad access", &outcome);

        let (outcome, document) = checked(&program, &["stack"]);
        assert!(outcome.stderr.contains("has overflowed its stack"), "Rust's own handler is kept\n{outcome}");
        assert_eq!(document["signal"], libc::SIGABRT);
        assert!(counts(&document) == [("crash", 1)] && outcome.stderr.contains("::recurse at "), "{outcome}");
    }
}

#[test]
#[ignore = "needs objcopy"]
fn debug_information_is_found_in_a_file_of_its_own() {
    let folder = tempfile::tempdir_in(common::scratch("check")).unwrap();
    let built = compile("planted.c", &["-O0"]);
    let objcopy = |flags: &[&str], to: &str| {
        succeed(Command::new("objcopy").current_dir(&folder).args(flags).arg(&built).arg(to));
    };
    objcopy(&["--only-keep-debug", "--compress-debug-sections"], "planted.debug");
    objcopy(&["--strip-all", "--add-gnu-debuglink=planted.debug"], "planted");
    assert_planted(&folder.path().join("planted"), &[], "planted.c");

    let mut other = Command::new("objcopy");
    succeed(
        other.current_dir(&folder).arg("--only-keep-debug").arg(compile("planted.c", &["-O2"])).arg("planted.debug"),
    );
    let (outcome, _) = checked(&folder.path().join("planted"), &[]);
    assert!(!outcome.stderr.contains("planted.c:"), "the lines of another build were taken\n{outcome}");
}

#[test]
fn without_debug_information_a_frame_is_a_symbol_or_only_an_offset() {
    for (flag, function) in [("-g0", Value::from("double_free")), ("-s", Value::Null)] {
        let program = compile("planted.c", &["-O0", flag]);
        let (outcome, document) = checked(&program, &[]);
        let frame = &document["faults"][1]["noticed"][0];
        assert_eq!((&frame["function"], &frame["line"]), (&function, &Value::Null), "{outcome}");
        let place = format!("{}+{:#x}", program.canonicalize().unwrap().display(), frame["offset"].as_u64().unwrap());
        assert!(outcome.stderr.contains(&place), "{outcome}");
    }
}

#[test]
fn a_fault_is_printed_once_with_its_count_over_all_children_however_they_end() {
    let program = compile("repeats.c", &[]);
    let script = r#"cd / && "$0" 1000; "$0" 234 kill; exit 3"#;
    let (outcome, document) = checked("sh".as_ref(), &["-c", script, program.to_str().unwrap()]);
    assert_eq!((outcome.status.code(), outcome.reports().len()), (Some(FAULTS_FOUND), 1), "{outcome}");
    assert!(outcome.stderr.contains("seen 1234 times, in 2 processes"), "{outcome}");
    let fault = &document["faults"][0];
    assert!(document["status"] == 3 && fault["count"] == 1234 && fault["size"] == 10, "{document}");
}

#[test]
fn a_program_without_faults_keeps_its_output_and_its_status() {
    let (outcome, document) = checked("sh".as_ref(), &["-c", "echo out; echo 's2alloc: err' >&2; exit 7"]);
    assert_eq!((outcome.status.code(), &*outcome.stdout, said(&outcome)), (Some(7), "out\n", "s2alloc: err\n"));
    assert_eq!(document["faults"], Value::Array(Vec::new()));
    let killed = check().args(["sh", "-c", "kill -SEGV $$"]).run();
    assert_eq!(killed.status.code(), Some(128 + libc::SIGSEGV), "{killed}");
}

#[test]
fn a_signal_stops_the_program_and_its_faults_are_still_printed() {
    let mut command = check().args([compile("repeats.c", &[])]).args(["3", "wait"]).command();
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    BufReader::new(child.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
    // SAFETY: `kill` touches no memory, and the process is our own child.
    unsafe { libc::kill(child.id() as libc::pid_t, libc::SIGTERM) };
    let output = child.wait_with_output().unwrap();
    let text = String::from_utf8_lossy(&output.stderr);
    assert!(text.contains("seen 3 times") && text.contains("SIGTERM"), "{text}");
    assert_eq!(output.status.code(), Some(FAULTS_FOUND));
}

#[test]
fn nothing_is_left_in_the_temporary_folder() {
    let folder = tempfile::Builder::new().prefix("with space, ").tempdir().unwrap();
    let outcome = check().env("TMPDIR", folder.path()).args([compile("repeats.c", &[])]).arg(1).run();
    assert_eq!(outcome.status.code(), Some(FAULTS_FOUND), "{outcome}");
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
}

#[test]
fn what_cannot_work_is_refused_before_the_program_runs() {
    let cases: [(&[&str], i32, &str); 3] = [
        (&["--json", "/dev/null/faults.json", "echo", "ran"], 125, "cannot write"),
        (&["-o", "trase", "echo", "ran"], 2, "did you mean `trace`"),
        (&["./no such program"], 127, "cannot run"),
    ];
    for (arguments, status, message) in cases {
        let outcome = check().args(arguments).run();
        assert!(outcome.status.code() == Some(status) && outcome.stderr.contains(message), "{outcome}");
        assert_eq!(outcome.stdout, "");
    }
}

fn assert_counted(case: &str, count: u64) {
    let (program, jail) = (common::compile("hemmed_in.c"), format!("JAIL={}", common::scratch("check/jail").display()));
    let (outcome, document) = checked("env".as_ref(), &[&jail, program.to_str().unwrap(), case]);
    let faults = document["faults"].as_array().unwrap().iter().map(|fault| fault["count"].as_u64().unwrap());
    assert_eq!((outcome.status.code(), faults.sum::<u64>()), (Some(FAULTS_FOUND), count), "{outcome}");
    assert!(outcome.stderr.contains("hemmed_in.c:"), "{outcome}");
}

#[test]
fn a_fault_is_counted_though_the_program_can_write_no_file() {
    assert_counted("no_descriptors_left", 1);
    assert_counted("no_file_may_grow", 1);
}

#[test]
#[ignore = "needs root, to give up its rights"]
fn a_fault_is_counted_after_chroot_and_setuid() {
    assert_counted("after_chroot", 1);
    assert_counted("before_and_after_setuid", 2);
}

/// Runs `signals.c` under a `check` that leads its own group, sends `signal` to it or the group, and answers with how many
/// the program got.
fn deliveries(signal: i32, to_group: bool) -> Option<i32> {
    let mut command = check().args([compile("signals.c", &[])]).arg(signal).command();
    let mut child = command.process_group(0).stdout(Stdio::piped()).spawn().unwrap();
    BufReader::new(child.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
    let id = child.id() as libc::pid_t;
    // SAFETY: `kill` touches no memory, and the process and the group are our own child's.
    unsafe {
        libc::kill(if to_group { -id } else { id }, signal);
        libc::kill(id, libc::SIGRTMIN() + 4);
    }
    child.wait().unwrap().code()
}

#[test]
fn the_program_gets_each_signal_once() {
    for signal in [libc::SIGTERM, libc::SIGHUP, libc::SIGINT, libc::SIGSYS, libc::SIGRTMIN() + 3] {
        assert_eq!([false, true].map(|to_group| deliveries(signal, to_group)), [Some(1); 2], "signal {signal}");
    }
}

#[test]
fn a_script_without_an_interpreter_goes_to_the_shell() {
    let script = tempfile::tempdir_in(common::scratch("check")).unwrap();
    // A descriptor open for writing here could leak into another test's child, and block `exec`.
    succeed(Command::new("sh").current_dir(&script).args(["-c", "echo 'echo ran' >bare && chmod +x bare"]));
    assert_eq!(assert_passed(&check().args([script.path().join("bare")]).run()).stdout, "ran\n");
}

#[test]
fn a_library_that_was_loaded_by_a_relative_path_has_lines_after_chdir() {
    let library = compile("planted.c", &["-O0", "-shared", "-fPIC"]);
    let (folder, name) = (library.parent().unwrap().to_str().unwrap(), library.file_name().unwrap().to_str().unwrap());
    assert_planted(&compile("wanderer.c", &[]), &[folder, &format!("./{name}")], "planted.c");
}

#[test]
fn a_binary_that_is_replaced_while_it_runs_gives_no_lines() {
    for id in ["-Wl,--build-id", "-Wl,--build-id=none"] {
        let folder = tempfile::tempdir_in(common::scratch("check")).unwrap();
        let paths = [compile("planted.c", &["-O0", id]), compile("planted.c", &["-O2", id]), folder.path().join("ran")];
        let [first, second, path] = paths.each_ref().map(|path| path.to_str().unwrap());
        // The command is held up meanwhile, or it might read the file in time.
        let script = r#"kill -STOP $PPID; cp "$0" "$2" && "$2"; rm "$2" && cp "$1" "$2"; kill -CONT $PPID"#;
        let (outcome, document) = checked("sh".as_ref(), &["-c", script, first, second, path]);
        assert!(outcome.stderr.contains("is no longer the file that ran"), "{outcome}");
        assert!(document["faults"][0]["size"].is_u64() && !outcome.stderr.contains("planted.c:"), "{outcome}");
    }
}
