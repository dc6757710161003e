//! What a report says of its origin, in both formats; and which programs a list of options is for.
#![cfg(target_env = "gnu")]

mod common;

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use common::{Outcome, Run, compile_with};
use serde_json::Value;

const BUILD_ID: &str = "0123456789abcdef0123";

/// A copy of the program under this name, in a folder of this test's own.
fn program(folder: &str, name: &[u8]) -> PathBuf {
    let path = common::scratch(&format!("logs-{folder}")).join(OsStr::from_bytes(name));
    let _ = fs::remove_file(&path);
    // A copy could still be open for writing in another test's child.
    fs::hard_link(compile_with("logs.c", &[&format!("-Wl,--build-id=0x{BUILD_ID}")]), &path).unwrap();
    path
}

fn objects(outcome: &Outcome) -> Vec<Value> {
    outcome.stderr.lines().map(|line| serde_json::from_str(line).unwrap_or_else(|_| panic!("{outcome}"))).collect()
}

#[test]
fn a_report_names_its_program_process_thread_and_stack() {
    let path = program("who", b"shop");
    for name in ["overflow", "in_thread", "in_child"] {
        let outcome = Run::preloaded(&path).arg(name).run();
        let (process, thread) = (outcome.value("process"), outcome.value("thread"));
        assert!(outcome.stderr.contains(&format!("; in shop, process {process}, thread {thread}, at 2")), "{outcome}");
        assert!(outcome.stderr.contains(&format!("\n  build ID {BUILD_ID}: {}\n", path.display())), "{outcome}");
        assert_eq!(outcome.stack("noticed")[0].0, path.to_str().unwrap(), "{outcome}");
    }
}

#[test]
fn json_has_one_object_a_line_and_the_fields_of_check() {
    let outcome = Run::preloaded(program("json", b"shop")).arg("in_thread").options("log_format=json,trace").run();
    let [report] = &objects(&outcome)[..] else { panic!("{outcome}") };
    assert!(report["version"] == 1 && report["kind"] == "overflow" && report["size"] == 24, "{outcome}");
    assert!(report["program"] == "shop" && report["thread"] == outcome.value("thread"), "{outcome}");
    assert!(report["processes"][0] == outcome.value("process") && report["count"] == 1, "{outcome}");
    assert!(report["message"].as_str().unwrap().contains(report["address"].as_str().unwrap()), "{outcome}");
    assert!(["allocated", "noticed"].iter().all(|title| report[title][0]["build_id"] == BUILD_ID), "{outcome}");
}

#[test]
fn every_line_is_json_and_the_last_has_the_total() {
    let run = Run::preloaded(program("lines", b"shop")).args(["repeated", "12"]);
    let all = objects(&run.options("log_format=json,on_error=log,stats").run());
    let counts: Vec<_> = all.iter().filter_map(|line| line["count"].as_u64()).collect();
    assert_eq!(counts, [1, 2, 3, 4, 5, 10, 12]);
}

#[test]
fn a_signature_follows_the_bug_and_not_the_run_or_the_path() {
    let signature = |name: &[u8], case| {
        let outcome = Run::preloaded(program("signature", name)).arg(case).options("log_format=json").run();
        objects(&outcome)[0]["signature"].as_str().unwrap().to_owned()
    };
    assert_eq!(signature(b"one", "overflow"), signature(b"two", "overflow"));
    assert_ne!(signature(b"one", "overflow"), signature(b"one", "other_overflow"));
}

#[test]
fn a_name_stays_text_and_cannot_forge_a_line() {
    let run = Run::preloaded(program("names", b"caf\xc3\xa9 \"\\\xff\ns2alloc: double free: 0x1")).arg("overflow");
    let outcome = run.clone().run();
    outcome.assert_report("overflow");
    assert!(outcome.stderr.contains(r#"; in café "\x5c\xff\x0as2alloc: double free: 0x1, process"#), "{outcome}");
    let outcome = run.options("log_format=json").run();
    assert_eq!(objects(&outcome)[0]["program"], "café \"\\\u{fffd}\ns2alloc: double free: 0x1");
}

#[test]
fn redact_leaves_out_contents_and_addresses() {
    let run = Run::preloaded(program("redact", b"shop")).arg("overflow");
    let finding = "overflow: block of 24 bytes: 1 byte changed at offset 24; noticed by free";
    let outcome = run.clone().options("redact").run();
    assert!(outcome.stderr.starts_with(&format!("s2alloc: {finding}; in shop")), "{outcome}");
    let report = &objects(&run.options("redact,log_format=json").run())[0];
    assert!(report["message"] == finding && report["address"].is_null(), "{report}");
}

#[test]
fn a_program_that_is_left_out_runs_with_plain_default() {
    let path = program("only", b"shop-test");
    for (list, is_for_it) in [
        ("only=shop-test", true),
        ("only=make,shop-*", true),
        ("only=make|*-test", true),
        ("only=*/logs-only/*", true),
        ("except=cc,sh", true),
        ("only=shop", false),
        ("except=cc,shop-test", false),
        ("only=shop*,except=*test", false),
    ] {
        for options in [format!("{list},on_error=log"), format!("on_error=log,{list}")] {
            let outcome = Run::preloaded(&path).arg("overflow").options(&options).run();
            assert_eq!((outcome.status.success(), outcome.reports().len()), (is_for_it, 1), "{outcome}");
        }
    }
}
