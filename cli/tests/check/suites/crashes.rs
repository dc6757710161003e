//! Crashes are explained, and leave the exit status alone.

use super::*;

fn has_frame_at(fault: &Value, mark: &str) -> bool {
    let line = marked_line("crashes.c", mark).unwrap();
    fault["noticed"].as_array().unwrap().iter().any(|frame| is_at(frame, "crashes.c", line))
}

#[test]
fn a_crash_has_its_lines_and_keeps_the_programs_status() {
    let cases = [
        ("null", libc::SIGSEGV, "a null pointer", "/* null"),
        ("stack", libc::SIGSEGV, "a stack overflow", "/* recursion"),
        ("thread", libc::SIGSEGV, "a stack overflow", "/* recursion"),
        ("abort", libc::SIGABRT, "crash: SIGABRT", "/* abort"),
    ];
    for (case, signal, words, mark) in cases {
        let (outcome, document) = checked(&compile("crashes.c", &["-O0"]), &[case]);
        assert_eq!((outcome.status.code(), counts(&document)), (Some(128 + signal), vec![("crash", 1)]), "{outcome}");
        assert!(has_frame_at(&faults(&document)[0], mark) && outcome.stderr.contains(words), "{outcome}");
        assert!(outcome.stderr.matches("crashes.c:").count() <= 3, "recursion is printed once\n{outcome}");
    }
}

#[test]
fn a_test_that_expects_its_children_to_die_still_passes() {
    let program = compile("crashes.c", &["-O0"]);
    let script = r#"for case in first second first stack stack; do "$0" $case && exit 1; done; exit 0"#;
    let (outcome, document) = checked("sh".as_ref(), &["-c", script, program.to_str().unwrap()]);
    assert_eq!(
        (outcome.status.code(), counts(&document)),
        (Some(0), vec![("crash", 2), ("crash", 1), ("crash", 2)]),
        "{outcome}"
    );
    assert!(
        has_frame_at(&faults(&document)[0], "/* first") && has_frame_at(&faults(&document)[1], "/* second"),
        "{outcome}"
    );
}

#[test]
fn the_abort_that_follows_a_report_is_no_crash_of_its_own() {
    let cases =
        [("shop.c", "0", "double free"), ("accesses.c", "1", "bad access"), ("crashes.c", "unfreed", "overflow")];
    for (file, argument, kind) in cases {
        let (outcome, document) = checked_with(&["-o", "on_error=abort"], &compile(file, &["-O0"]), &[argument]);
        assert!(counts(&document) == [(kind, 1)] && !document["signal"].is_null(), "{outcome}");
    }
}

#[test]
fn the_programs_own_abort_after_a_fault_is_a_crash() {
    let (outcome, document) = checked(&compile("crashes.c", &["-O0"]), &["fault-and-abort"]);
    assert_eq!(
        (outcome.status.code(), counts(&document)),
        (Some(FAULTS_FOUND), vec![("invalid free", 1), ("crash", 1)]),
        "{outcome}"
    );
}
