//! `copies`: a copy that would leave its block is stopped before it happens.
#![cfg(target_env = "gnu")]

mod common;

use common::{Run, compile, compile_with};

/// The name that a report gives each function of `copies.c`, in its order.
const FUNCTIONS: [&str; 13] = [
    "memcpy", "mempcpy", "memmove", "strncpy", "stpncpy", "strcpy", "stpcpy", "strcat", "strncat", "memset", "memcpy",
    "strcpy", "memcpy",
];

fn case(name: &str, function: usize, size: usize, excess: usize) -> Run {
    Run::preloaded(compile("copies.c")).arg(name).arg(function).arg(size).arg(excess).options("copies=exact")
}

fn readers() -> impl Iterator<Item = (usize, &'static str)> {
    FUNCTIONS.into_iter().enumerate().filter(|(_, name)| *name != "memset")
}

#[track_caller]
fn assert_stopped(run: Run, kind: &str, function: &str) {
    let outcome = run.run();
    outcome.assert_report(kind);
    assert!(outcome.stderr.contains(&format!("; noticed by {function};")), "{outcome}");
    assert!(!outcome.stdout.contains("untouched=0"), "{outcome}");
    assert!(outcome.stack("accessed").first().is_some_and(|frame| frame.0.contains("/copies-")), "{outcome}");
}

#[test]
fn one_byte_too_many_is_stopped_before_any_is_written() {
    for size in [24, 100_000] {
        for (function, name) in FUNCTIONS.into_iter().enumerate() {
            case("into_block", function, size, 0).run().assert_clean();
            assert_stopped(case("into_block", function, size, 1), "overflow", name);
        }
        for (function, name) in readers() {
            case("from_block", function, size, 0).run().assert_clean();
            assert_stopped(case("from_block", function, size, 1), "over-read", name);
        }
    }
}

#[test]
fn a_freed_block_is_neither_read_nor_written() {
    for size in [24, 100_000] {
        for (function, name) in readers() {
            assert_stopped(case("into_freed", function, size, 0), "write after free", name);
            assert_stopped(case("from_freed", function, size, 0), "use after free", name);
        }
    }
}

#[test]
fn slot_stops_only_what_leaves_the_slot_and_off_nothing() {
    case("from_block", 0, 24, 1).options("copies=slot").run().assert_clean();
    assert_stopped(case("from_block", 0, 24, 100).options("copies=slot"), "over-read", "memcpy");
    assert_stopped(case("into_block", 0, 24, 100).options("copies=slot"), "overflow", "memcpy");
    case("from_block", 0, 24, 1).options("strict,copies=off").run().assert_clean();
    assert_stopped(case("from_block", 0, 24, 1).options("strict"), "over-read", "memcpy");
}

#[test]
fn calls_are_checked_however_they_were_bound() {
    for flags in [&["-Wl,-z,now", "-Wl,-z,relro"][..], &["-fno-plt"], &["-fno-pie", "-no-pie"]] {
        let run = Run::preloaded(compile_with("copies.c", flags)).args(["from_block", "0", "24", "1"]);
        run.options("copies=exact").run().assert_report("over-read");
    }
}

#[test]
fn correct_copies_at_the_edges_pass() {
    for options in ["copies=slot", "copies=exact", "strict,sample=1"] {
        case("edges", 0, 0, 0).options(options).run().assert_clean();
    }
}

#[test]
fn libcs_fortified_check_stays() {
    let outcome = case("fortified", 0, 0, 0).run();
    assert!(outcome.assert_signal(libc::SIGABRT).stderr.contains("buffer overflow detected"), "{outcome}");
}

#[test]
fn a_program_that_goes_on_hears_once_and_harms_no_other_block() {
    for function in 0..FUNCTIONS.len() {
        let outcome = case("into_block", function, 24, 5000).options("copies=exact,on_error=log,verify").run();
        assert!(outcome.status.success() && outcome.reports().len() == 1, "{outcome}");
    }
}
