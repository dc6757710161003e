//! A clean run means what it says: nothing is hidden, nothing is made up, and what was not checked is told.

use super::*;

pub fn program() -> PathBuf {
    compile("trust.c", &["-O0", "-w", "-fno-builtin", "-pthread", "-ldl"])
}

fn last_line(outcome: &Outcome) -> &str {
    outcome.stderr.lines().last().unwrap_or_default()
}

#[test]
fn a_mistake_that_a_guard_would_hide_is_reported_at_its_line() {
    let cases = [
        ("short_read", "overflow"),
        ("stale_write", "use after free"),
        ("short_vector", "overflow"),
        ("long_comparison", "over-read"),
        ("overlap", "overlap"),
        ("blocked_signals", "bad access"),
    ];
    for (case, kind) in cases {
        let (outcome, document) = checked(&program(), &[case]);
        assert_eq!((outcome.status.code(), counts(&document)), (Some(FAULTS_FOUND), vec![(kind, 1)]), "{outcome}");
        assert!(enters_at(&faults(&document)[0]["noticed"], "trust.c", &format!("/* {case} */")), "{outcome}");
    }
}

#[test]
fn a_fault_names_its_command_line_and_its_thread() {
    let (outcome, document) = checked(&program(), &["blocked_signals", "an argument"]);
    let command = format!("{} blocked_signals an argument", program().display());
    assert!(
        outcome.stderr.contains(&format!("  in `{command}`, ")) && outcome.stderr.contains("(deaf worker)"),
        "{outcome}"
    );
    assert!(document["faults"][0]["commands"][0] == command && document["faults"][0]["threads"][0] == "deaf worker");
}

#[test]
fn a_fault_counts_in_a_child_that_is_orphaned_or_finds_no_folder() {
    let folder = tempfile::tempdir().unwrap();
    for script in [r#"(sleep 0.3; "$0" twice) >/dev/null 2>&1 &"#, r#"rm -rf "${TMPDIR:?}"/*; "$0" twice"#] {
        let outcome = check().env("TMPDIR", folder.path()).args(["sh", "-c", script]).args([program()]).run();
        assert!(outcome.status.code() == Some(FAULTS_FOUND) && outcome.stderr.contains("trust.c:"), "{outcome}");
    }
}

#[test]
fn correct_code_that_looks_wrong_is_not_reported() {
    for case in ["word_load", "protected_block", "meant"] {
        assert_passed(&check().arg("--leaks").args([program()]).arg(case).run());
    }
}

#[test]
fn a_read_of_one_byte_too_many_is_reported_or_said_to_be_out_of_reach() {
    let (outcome, document) = checked(&program(), &["one_byte_over"]);
    assert!(
        counts(&document) == [("over-read", 1)] || document["coverage"]["watchpoints_refused"] == true,
        "{outcome}"
    );

    let (outcome, document) =
        checked(&compile("no_watchpoints.c", &[]), &[program().to_str().unwrap(), "one_byte_over"]);
    assert_eq!((outcome.status.code(), &document["coverage"]["watchpoints_refused"]), (Some(0), &true.into()));
    assert!(
        last_line(&outcome).contains("watchpoints were refused") && last_line(&outcome).contains("perf_event_open")
    );
}

#[test]
fn the_share_of_guarded_blocks_is_told_with_its_remedy() {
    let (outcome, document) = checked(&program(), &["many_blocks"]);
    assert!((0.2..0.8).contains(&document["coverage"]["guarded_share"].as_f64().unwrap()), "{document}");
    assert!(outcome.status.success() && last_line(&outcome).contains("guarded (give --guard-all"), "{outcome}");
    let (outcome, document) = checked_with(&["--guard-all"], &program(), &["many_blocks"]);
    assert_eq!(document["coverage"]["guarded_share"], 1.0, "{outcome}");
}

#[test]
fn a_process_that_had_no_search_for_leaks_is_named() {
    let (outcome, document) = checked_with(&["--leaks"], &program(), &["killed"]);
    assert!(document["coverage"]["unsearched"][0]["command"].as_str().unwrap().ends_with(" killed"), "{document}");
    assert!(last_line(&outcome).contains("1 process had no search for leaks"), "{outcome}");
}

#[test]
fn a_program_that_cannot_be_examined_fails() {
    let outcome = check().args([compile("shop.c", &["-static"])]).arg("-h").run();
    assert!(outcome.status.code() == Some(125) && last_line(&outcome).contains("could not be examined"), "{outcome}");
}

#[test]
fn a_leak_is_found_however_its_thread_or_its_process_ends() {
    for case in ["lose_one", "joined_thread", "quick_exit_", "terminated", "terminated_while_waiting"] {
        let (outcome, document) = checked_with(&["--leaks"], &program(), &[case]);
        assert!(counts(&document) == [("leak", 1)] && document["faults"][0]["bytes"] == 100, "{outcome}");
        assert_eq!(document["signal"] == libc::SIGTERM, case.starts_with("terminated"));
    }
}

#[test]
fn leaks_with_different_callers_stay_apart() {
    let (outcome, document) = checked_with(&["--leaks"], &program(), &["two_callers"]);
    assert_eq!(counts(&document), [("leak", 1), ("leak", 1)], "{outcome}");
}

#[test]
fn a_stack_has_the_depth_that_is_set_and_a_cut_is_marked() {
    for (option, frames, is_cut) in [("trace", 64, true), ("stack_depth=8", 8, true), ("stack_depth=200", 104, false)] {
        let (outcome, document) = checked_with(&["--leaks", "-o", option], &program(), &["deep"]);
        let fault = &faults(&document)[0];
        assert_eq!(fault["allocated"].as_array().unwrap().len(), frames, "{outcome}");
        assert_eq!([fault["cut"][0] == "allocated", outcome.stderr.contains("the stack is cut here")], [is_cut; 2]);
    }
}

#[test]
fn a_search_on_demand_tells_whether_a_leak_counts() {
    let (outcome, document) = checked_with(&["--leaks"], &program(), &["on_demand"]);
    assert_eq!((&*outcome.stdout, counts(&document)), ("0 1\n", vec![("leak", 1)]), "{outcome}");
    let (outcome, _) = choosing::suppressing(&[b"leak:lose_one"], &["--leaks"], &program(), &["on_demand"]);
    assert_eq!((&*outcome.stdout, outcome.status.code()), ("0 0\n", Some(0)), "{outcome}");
}

#[test]
fn an_address_is_described_with_its_blocks_state_and_stacks() {
    let outcome = check().args([program()]).arg("describe").run();
    assert_eq!(outcome.stdout, "1 0 0\n");
    for words in ["at offset 5 in the live block", "in the freed block", "allocated at:", "freed at:", "in no block"] {
        assert!(outcome.stderr.contains(words), "{outcome}");
    }
}
