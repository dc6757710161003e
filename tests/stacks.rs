//! `trace=on`: the stacks in a report, and the faulting accesses that it explains.
#![cfg(target_env = "gnu")]

mod common;

use std::path::PathBuf;

use common::{Outcome, Run, compile_with};

fn program() -> PathBuf {
    compile_with("stacks.c", &["-O2", "-fomit-frame-pointer"])
}

fn case(name: &str) -> Run {
    Run::preloaded(program()).arg(name).options("trace")
}

fn hex(text: &str) -> usize {
    usize::from_str_radix(text.trim_start_matches("0x"), 16).unwrap()
}

/// Asserts that a stack starts in the program, and has the calls that the program named, in order.
#[track_caller]
fn assert_has_expected_calls(outcome: &Outcome, title: &str) {
    let frames = outcome.stack(title);
    let own = |module: &str| module.contains("/stacks-");
    assert!(frames.first().is_some_and(|frame| own(frame.0)), "{title}\n{outcome}");
    let expected: Vec<_> = outcome.stdout.lines().rev().filter_map(|line| line.strip_prefix("expect=")).collect();
    let mut offsets = frames.iter().filter(|frame| own(frame.0)).map(|frame| frame.1);
    let found = expected.iter().all(|wanted| offsets.any(|offset| offset == hex(wanted)));
    assert!(found && !expected.is_empty(), "{title}\n{outcome}");
}

#[test]
fn stacks_are_followed_without_frame_pointers() {
    let cases = [
        ("odd_frames", 0),
        ("in_thread", 0),
        ("through_libc", 0),
        ("through_signal", 0),
        ("through_signal", 1),
        ("in_coroutine", 0),
        ("under_wrong_table", 0),
        ("under_generated_code", 0),
    ];
    for (name, number) in cases {
        for hooks in ["", "no_find_object"] {
            let outcome = case(name).arg(number).hooks(hooks).run();
            outcome.assert_report("overflow");
            assert_has_expected_calls(&outcome, "allocated");
            assert_has_expected_calls(&outcome, "noticed");
        }
    }
}

#[test]
fn a_library_is_not_taken_for_the_one_that_was_unloaded_from_its_place() {
    let plugin = |size| compile_with("stacks.c", &["-O2", "-fomit-frame-pointer", "-shared", "-fPIC", size]);
    let (first, second) = (plugin("-DPLUGIN=1000"), plugin("-DPLUGIN=2000"));
    for hooks in ["", "no_find_object"] {
        let outcome =
            case("after_dlclose").env("FIRST_PLUGIN", &first).env("SECOND_PLUGIN", &second).hooks(hooks).run();
        assert_has_expected_calls(&outcome, "allocated");
        let has = |plugin: &PathBuf| outcome.stderr.contains(plugin.to_str().unwrap());
        assert!(has(&second) && !has(&first), "{outcome}");
    }
}

#[test]
fn the_memory_for_stacks_is_bounded() {
    if !common::emulated() {
        let outcome = case("countless_stacks").run();
        outcome.assert_report("overflow");
        assert_has_expected_calls(&outcome, "allocated");
    }
}

#[test]
fn without_trace_there_is_no_handler() {
    assert_eq!(case("handler_in_force").options("").run().value("installed"), 0);
    assert_eq!(case("handler_in_force").run().value("installed"), 1);
    assert_eq!(case("touch_freed_large").options("").run().assert_signal(libc::SIGSEGV).stderr, "");
}

/// The program's own handler, by the number that `stacks.c` takes, and the status and signal that follow.
const HANDLERS: [(usize, Option<i32>, Option<i32>); 3] =
    [(0, None, Some(libc::SIGSEGV)), (1, Some(42), None), (2, None, Some(libc::SIGSEGV))];

#[test]
fn an_access_to_a_freed_large_block_is_explained_once_and_takes_its_course() {
    for (handler, status, signal) in HANDLERS {
        let outcome = case("touch_freed_large").arg(handler).run();
        assert_eq!(
            (outcome.status.code(), outcome.signal(), outcome.reports().len()),
            (status, signal, 1),
            "{outcome}"
        );
        let block = outcome.value("block");
        let start = format!("s2alloc: bad access: block {block:#x} of 1048576 bytes: offset 5 was touched after");
        assert!(outcome.stderr.starts_with(&start), "{outcome}");
        for title in ["allocated", "freed", "accessed"] {
            assert_has_expected_calls(&outcome, title);
        }
        assert_eq!(outcome.stack("accessed")[0].1, outcome.value("access"), "{outcome}");
    }
}

#[test]
fn a_run_into_a_guard_page_is_explained() {
    for size in [24, 5000, 200_000] {
        for hooks in ["", "no_guard_markers"] {
            let outcome = case("run_into_guard").arg(size).hooks(hooks).run();
            outcome.assert_signal(libc::SIGSEGV);
            assert!(outcome.stderr.starts_with("s2alloc: bad access: "), "{outcome}");
            assert!(outcome.stderr.contains("guard page") && !outcome.stack("accessed").is_empty(), "{outcome}");
        }
    }
}

#[test]
fn other_faults_go_to_the_program_untouched() {
    for (handler, status, signal) in HANDLERS {
        let outcome = case("touch_foreign").arg(handler).run();
        assert_eq!((outcome.status.code(), outcome.signal(), &*outcome.stderr), (status, signal, ""), "{outcome}");
        assert!(handler == 0 || outcome.value("handled") == outcome.value("page"), "{outcome}");
    }
    assert_eq!(case("sent_signal").run().assert_signal(libc::SIGSEGV).stderr, "");
}
