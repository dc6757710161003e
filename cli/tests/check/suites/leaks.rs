//! `--leaks`.

use super::*;

fn amounts(document: &Value) -> Vec<(&str, u64, u64)> {
    let number = |fault: &Value, field: &str| fault[field].as_u64().unwrap();
    let faults = faults(document).iter();
    faults.map(|fault| (fault["kind"].as_str().unwrap(), number(fault, "blocks"), number(fault, "bytes"))).collect()
}

#[test]
fn leaks_are_listed_by_stack_with_the_direct_and_the_largest_first() {
    let program = compile("leaks.c", &["-O0"]);
    for flags in [&["--leaks"][..], &["--leaks", "-o", "guard_budget=0"]] {
        let (outcome, document) = checked_with(flags, &program, &[]);
        assert_eq!(amounts(&document), [("leak", 3, 300), ("leak", 1, 40), ("indirect leak", 20, 800)], "{outcome}");
        for (fault, mark) in faults(&document).iter().zip(["/* three", "/* head", "/* rest"]) {
            assert!(enters_at(&fault["allocated"], "leaks.c", mark), "{mark}\n{outcome}");
        }
        assert!(outcome.stderr.contains("s2alloc: 1140 bytes in 24 blocks leaked\n"), "{outcome}");
        assert_eq!(outcome.status.code(), Some(FAULTS_FOUND));
    }
    assert_passed(&check().args([program]).run());
}

#[test]
fn blocks_that_only_point_to_each_other_are_leaked() {
    let (outcome, document) = checked_with(&["--leaks"], &compile("leaks.c", &["-O0"]), &["ring"]);
    assert_eq!(amounts(&document).iter().map(|&(_, blocks, _)| blocks).sum::<u64>(), 2, "{outcome}");
    assert!(faults(&document).iter().all(|fault| enters_at(&fault["allocated"], "leaks.c", "/* ring")), "{outcome}");
}

#[test]
fn the_leaks_of_several_processes_add_up() {
    let program = compile("leaks.c", &["-O0"]);
    let script = ["-c", r#""$0"; "$0""#, program.to_str().unwrap()];
    let (outcome, document) = checked_with(&["--leaks", "--except", "sh,dash,bash"], "sh".as_ref(), &script);
    assert_eq!(amounts(&document), [("leak", 6, 600), ("leak", 2, 80), ("indirect leak", 40, 1600)], "{outcome}");
    assert!(outcome.stderr.contains("seen 2 times, in 2 processes; 600 bytes in 6 blocks in all\n"), "{outcome}");
}

#[test]
#[ignore = "needs a C++ compiler"]
fn what_the_system_libraries_and_running_threads_keep_is_no_leak() {
    let words = [compile("tidy.cc", &[]), compile("planted.c", &["-O0", "-shared", "-fPIC"])];
    assert_eq!(assert_passed(&check().arg("--leaks").args(words).run()).stdout, "done\n");
}
