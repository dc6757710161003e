//! Bad reads and writes, at their instructions.

use super::*;

#[test]
fn reads_are_named_by_their_lines_and_the_program_goes_on() {
    let (outcome, document) = checked(&compile("accesses.c", &["-O0"]), &[]);
    assert_eq!((outcome.status.code(), &*outcome.stdout), (Some(FAULTS_FOUND), "done\n"), "{outcome}");
    assert_eq!(counts(&document), [("bad access", 1), ("over-read", 1)], "{outcome}");
    for (fault, mark) in faults(&document).iter().zip(["use after free", "over-read"]) {
        assert_stacks(fault, "accesses.c", mark, &outcome);
    }
    assert_eq!(outcome.stderr.matches("  accessed at:\n").count(), 2, "{outcome}");
}

#[test]
fn a_read_of_the_byte_after_a_block_is_named() {
    let (outcome, document) = checked(&compile("accesses.c", &["-O0"]), &["past-the-end"]);
    let [fault] = faults(&document) else { panic!("{outcome}") };
    assert!(enters_at(&fault["noticed"], "accesses.c", "past the end") && outcome.stdout == "done\n", "{outcome}");
}

fn stale_reads_found(flags: &[&str], blocks: u64) -> u64 {
    let (outcome, document) = checked_with(flags, &compile("accesses.c", &["-O0"]), &[&blocks.to_string()]);
    let [("bad access", count)] = counts(&document)[..] else { panic!("{outcome}") };
    assert_eq!(outcome.stdout, "done\n", "{outcome}");
    count
}

#[test]
fn a_short_test_has_every_block_guarded() {
    assert_eq!(stale_reads_found(&[], 500), 500);
}

#[test]
fn guard_all_lifts_the_budget() {
    assert!(stale_reads_found(&[], 10_000) < 10_000);
    assert_eq!(stale_reads_found(&["--guard-all"], 10_000), 10_000);
}

#[test]
fn a_handler_that_runs_once_is_not_used_up_by_a_bad_access() {
    let (outcome, document) = checked(&compile("accesses.c", &["-O0"]), &["one-shot-handler"]);
    assert_eq!((counts(&document), &*outcome.stdout), (vec![("bad access", 3)], "done\n"), "{outcome}");
}

#[test]
fn a_child_that_ran_no_fork_handler_may_free_a_watched_block() {
    let (outcome, document) = checked(&compile("accesses.c", &["-O0"]), &["raw-fork"]);
    assert!(faults(&document).is_empty() && outcome.status.success(), "{outcome}");
}
