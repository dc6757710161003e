//! What a report says, where it goes, and how a program goes on after it.
#![cfg(target_env = "gnu")]

mod common;

use std::fs;
use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixDatagram;
use std::path::PathBuf;
use std::process::Command;

use common::{FULL_PROFILES, PROFILES, Run, compile, emulated};

fn case(name: &str) -> Run {
    Run::preloaded(compile("reports.c")).arg(name)
}

fn empty_folder(name: &str) -> PathBuf {
    fs::remove_dir_all(common::scratch(name)).unwrap();
    common::scratch(name)
}

#[test]
fn a_reports_first_line_has_the_finding_the_call_and_the_next_step() {
    // The overflows show one byte: the rest of the canary stays secret.
    let cases = [
        ("overflow", 24, "overflow", "of 24 bytes: 1 byte changed at offset 24, to 41; noticed by free"),
        ("overflow", 99999, "overflow", "of 99999 bytes: 1 byte changed at offset 99999, to 41; noticed by free"),
        ("overflow_in_realloc", 0, "overflow", "of 24 bytes: 1 byte changed at offset 24, to 00; noticed by realloc"),
        ("double_free", 0, "double free", "of 24 bytes: it had already been freed; noticed by free"),
        (
            "interior_free",
            0,
            "invalid free",
            "of 100 bytes: the pointer is at offset 16, not at its start; noticed by free",
        ),
        (
            "write_after_free",
            0,
            "write after free",
            "of 40 bytes: 1 byte changed at offset 8, to 55; noticed by malloc",
        ),
    ];
    for (name, size, kind, finding) in cases {
        let outcome = case(name).arg(size).options("redact=off").run();
        let address = outcome.assert_report(kind).address;
        let first = outcome.stderr.lines().next().unwrap();
        assert!(first.starts_with(&format!("s2alloc: {kind}: block {address:#x} {finding}; in ")), "{outcome}");
        assert!(first.ends_with("or the program under `s2alloc check`"), "{outcome}");
    }
}

#[test]
fn by_default_a_report_says_only_whether_the_bytes_are_zeros() {
    for (name, finding) in [("overflow", "24, not to zeros; noticed"), ("overflow_in_realloc", "24, to zeros; noticed")]
    {
        let outcome = case(name).arg(24).run();
        assert!(outcome.stderr.contains(finding), "{outcome}");
    }
}

#[test]
fn a_report_waits_for_a_reader_that_is_behind() {
    for options in ["", "on_error=log"] {
        let outcome = case("into_a_full_pipe").options(options).run();
        assert_eq!(outcome.assert_clean().value("arrived"), 1, "{outcome}");
    }
}

#[test]
fn a_log_may_be_standard_output() {
    let outcome = case("double_free").options("log=stdout").run();
    assert!(outcome.stderr.is_empty() && outcome.stdout.contains("s2alloc: double free: "), "{outcome}");
}

#[test]
fn with_on_error_log_a_fault_on_the_heaps_pages_is_reported_and_as_a_rule_survived() {
    for (name, goes_on) in [("read_freed_large_block", true), ("read_past_large_block", true), ("run_away", false)] {
        for has_handler in [0, 1] {
            let outcome = case(name).arg(has_handler).options("on_error=log").run();
            assert!(outcome.reports().iter().any(|report| report.kind == "bad access"), "{outcome}");
            assert_eq!(outcome.status.success(), goes_on, "{outcome}");
        }
    }
}

#[test]
fn a_report_with_its_stacks_is_one_write() {
    let (ours, theirs) = UnixDatagram::pair().unwrap();
    case("double_free").options("trace").command().stderr(OwnedFd::from(theirs)).status().unwrap();
    ours.set_nonblocking(true).unwrap();
    let mut first = [0; 1 << 16];
    let len = ours.recv(&mut first).unwrap();
    let text = str::from_utf8(&first[..len]).unwrap();
    assert!(text.starts_with("s2alloc: double free: ") && text.ends_with('\n'), "{text}");
    assert!(
        ["allocated", "freed", "noticed"].iter().all(|title| text.contains(&format!("\n  {title} at:\n"))),
        "{text}"
    );
    assert!(emulated() || ours.recv(&mut first).is_err());
}

/// How many messages a log has.
fn first_lines(log: &str) -> usize {
    log.lines().filter(|line| !line.starts_with(' ')).count()
}

#[test]
fn a_report_needs_no_system_call_but_write() {
    if !emulated() {
        let outcome = case("only_write_allowed").options("on_error=log").run();
        assert!(outcome.status.success() && outcome.reports().len() == 6, "{outcome}");
        let outcome = case("only_write_allowed").run();
        assert!(outcome.reports().len() == 1 && !outcome.stack("noticed").is_empty(), "{outcome}");
    }
}

#[test]
#[ignore = "needs gdb"]
fn the_report_is_in_the_core_dump() {
    if emulated() {
        return;
    }
    let core = empty_folder("core-dump").join("core");
    let preload = format!("set environment LD_PRELOAD {}", common::library().display());
    let mut gdb = Command::new("gdb");
    gdb.args(["-nx", "-batch", "-iex", "set debuginfod enabled off", "-ex", "set startup-with-shell off"]);
    gdb.args(["-ex", &preload, "-ex", "run", "-ex", &format!("gcore {}", core.display()), "--args"]);
    let output = gdb.arg(compile("reports.c")).arg("double_free").env_remove("S2ALLOC_OPTIONS").output().unwrap();
    let messages = String::from_utf8_lossy(&output.stderr);
    let report = messages.lines().find(|line| line.starts_with("s2alloc: double free")).expect(&messages);
    assert!(fs::read(core).unwrap().windows(report.len()).any(|bytes| bytes == report.as_bytes()));
}

#[test]
fn a_log_file_is_named_by_the_process_and_opened_for_each_report() {
    let folder = empty_folder("log-file");
    let options = format!("on_error=log,log=\"{}/log.%p\"", folder.display());
    let outcome = case("daemon_with_rotation").options(&options).env("LOG_FOLDER", &folder).run();
    assert_eq!(outcome.assert_clean().stdout.lines().count(), 1, "{outcome}");
    for (suffix, kind) in [(".old", "overflow"), ("", "double free")] {
        let path = folder.join(format!("log.{}{suffix}", outcome.value("pid")));
        let text = fs::read_to_string(&path).unwrap();
        assert!(text.starts_with(&format!("s2alloc: {kind}: ")) && first_lines(&text) == 1, "{text}");
        assert_eq!(fs::metadata(path).unwrap().permissions().mode() & 0o077, 0);
    }
}

#[test]
fn a_report_that_cannot_reach_its_file_goes_to_standard_error() {
    let options = format!("log=\"{}/missing/log\"", empty_folder("no-log-file").display());
    case("double_free").options(&options).run().assert_report("double free");
}

#[test]
fn a_report_to_syslog_is_one_datagram_with_a_priority_and_the_process() {
    if !emulated() {
        let outcome = case("trapped_syslog").options("log=SysLog").run();
        let start = format!("\n/dev/log <10>s2alloc[{}]: overflow: block 0x", outcome.value("pid"));
        assert!(outcome.assert_clean().stdout.contains(&start), "{outcome}");
    }
}

#[test]
fn with_on_error_log_the_heap_stays_sound() {
    for options in PROFILES.into_iter().chain(["trace", "strict,trace,verify"]) {
        let outcome = case("work_between_mistakes").options(&format!("{options},on_error=log")).run();
        assert!(outcome.status.success(), "{outcome}");
        for kind in ["overflow", "double free", "invalid free"] {
            assert!(outcome.reports().iter().any(|report| report.kind == kind), "{kind}\n{outcome}");
        }
    }
}

#[test]
fn an_overflow_in_every_request_is_counted_but_fills_neither_memory_nor_the_log() {
    for profile in PROFILES {
        for size in [200, 5000, 100_000] {
            // qemu's own memory grows by megabytes while mappings come and go.
            if size == 100_000 && common::qemu_lacks("a resident size of the guest's own") {
                continue;
            }
            let outcome = case("faulty_requests").arg(size).options(&format!("{profile},on_error=log")).run();
            assert!(outcome.status.success() && first_lines(&outcome.stderr) <= 11, "{outcome}");
            assert!(outcome.stderr.contains(&format!("was seen {} times;", outcome.value("requests"))), "{outcome}");
        }
    }
}

#[test]
fn a_write_after_free_in_every_request_is_no_leak() {
    for profile in FULL_PROFILES {
        let outcome = case("faulty_requests").args(["200", "1"]).options(&format!("{profile},on_error=log")).run();
        assert!(outcome.status.success() && (5..30).contains(&outcome.reports().len()), "{outcome}");
    }
}

#[test]
fn threads_share_their_counts_and_a_forked_child_starts_its_own() {
    if emulated() {
        return;
    }
    for options in ["on_error=log", "on_error=log,trace"] {
        let outcome = case("fork_while_reporting").options(options).run();
        let count = |kind| outcome.reports().iter().filter(|report| report.kind == kind).count();
        assert!(outcome.status.success() && (count("overflow"), count("double free")) == (8, 20), "{outcome}");
        assert!(
            outcome.stderr.contains("seen 1000 times") && outcome.stderr.matches("in all").count() == 1,
            "{outcome}"
        );
    }
}

#[test]
fn verify_at_exit_finds_an_overflow_of_a_block_that_is_never_freed() {
    for profile in PROFILES {
        for size in [24, 5000, 1 << 20] {
            let run = case("overflow_never_freed").arg(size);
            run.clone().options(profile).run().assert_clean();
            let outcome = run.options(&format!("{profile},verify")).run();
            assert_eq!(outcome.assert_report("overflow").size, Some(size));
            assert!(outcome.stderr.contains("noticed by verify"), "{outcome}");
        }
    }
}

fn hemmed_in(name: &str) -> Run {
    Run::preloaded(compile("hemmed_in.c")).arg(name)
}

/// The reports that reach a log file, which exists beforehand or not.
fn logged(name: &str, exists: bool) -> usize {
    let folder = empty_folder(&format!("log-{name}"));
    let log = folder.join("log");
    if exists {
        fs::write(&log, "").unwrap();
    }
    hemmed_in(name).options(&format!("on_error=log,log={log:?}")).env("JAIL", folder).run().assert_clean();
    fs::read_to_string(log).unwrap().matches("s2alloc: overflow: ").count()
}

#[test]
fn a_report_reaches_its_file_when_no_descriptor_is_left() {
    assert_eq!(logged("no_descriptors_left", true), 1);
    if !emulated() {
        assert_eq!(logged("no_descriptors_left", false), 1);
    }
}

#[test]
#[ignore = "needs root, to give up its rights"]
fn a_report_reaches_its_file_after_chroot_and_setuid() {
    assert_eq!(logged("after_chroot", true), 1);
    assert_eq!(logged("before_and_after_setuid", false), 2);
}

#[test]
fn a_report_raises_no_signal_and_swallows_none() {
    let by_default = hemmed_in("broken_pipe").options("on_error=log").run();
    assert_eq!(by_default.assert_signal(libc::SIGPIPE).value("survived"), 1);
    hemmed_in("broken_pipe").arg(1).options("on_error=log").run().assert_clean();

    let options = format!("on_error=log,log={:?}", empty_folder("log-limited").join("log"));
    let limited = hemmed_in("no_file_may_grow").options(&options).run();
    assert!(limited.status.success() && limited.reports().len() == 1, "{limited}");
}

#[test]
fn what_is_said_at_exit_arrives_though_standard_error_is_closed() {
    hemmed_in("closes_stderr_at_exit").options("verify").run().assert_report("overflow");
    let outcome = hemmed_in("closes_stderr_at_exit").options("stats").run();
    assert!(outcome.status.success() && outcome.stderr.starts_with("s2alloc: "), "{outcome}");
}

#[test]
fn what_is_said_at_exit_comes_last() {
    let late = common::compile_with("late_overflow.c", &["-shared", "-fPIC"]);
    let outcome = hemmed_in("buffers_stderr").also_preload(late).options("verify").run();
    outcome.assert_report("overflow");
    assert!(outcome.stderr.starts_with("the program's last words\n"), "{outcome}");
}

#[test]
fn on_error_log_holds_no_pipe_open() {
    if !emulated() {
        hemmed_in("lets_go_of_stderr").options("on_error=log").run().assert_clean();
    }
}
