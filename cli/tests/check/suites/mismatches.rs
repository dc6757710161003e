//! Blocks that are released by another family of calls than they came from.

use super::*;

#[test]
#[ignore = "needs a C++ compiler"]
fn each_mismatch_is_named_by_both_of_its_lines() {
    let (outcome, document) = checked(&compile("mismatches.cc", &["-O0", "-w"]), &[]);
    assert_eq!(counts(&document), [("mismatched free", 1); 3], "{outcome}");
    for (fault, mark) in faults(&document).iter().zip(["array", "object", "malloc"]) {
        assert_stacks(fault, "mismatches.cc", mark, &outcome);
    }
}

#[test]
#[ignore = "needs a C++ compiler"]
fn replacing_some_of_the_operators_is_no_mismatch() {
    let private = format!("-Wl,--version-script={}", source("private.map").display());
    for own in ["-DOWN_NEW", "-DOWN_DELETE"] {
        let outcome = check().args([compile("operators.cc", &["-O0", "-w", own])]).run();
        assert!(outcome.status.success() && outcome.stderr.starts_with("s2alloc: mismatch is off: "), "{outcome}");
        let library = compile("operators.cc", &["-O0", "-w", own, "-shared", "-fPIC", &private]);
        assert_passed(&check().args([compile("wanderer.c", &[]), "/".into(), library]).run());
    }
}
