//! `check` among other tools: runners that kill it, files for CI, and gdb.

use std::io::Read;

use super::trust::program;
use super::*;

#[test]
fn a_fault_is_printed_and_filed_while_the_program_still_runs() {
    let folder = tempfile::tempdir().unwrap();
    let json = folder.path().join("found.json");
    let mut command =
        check().env("TMPDIR", folder.path()).arg("--json").args([&json, &program()]).arg("twice_and_hang").command();
    let mut child = command.process_group(0).stderr(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(child.stderr.take().unwrap()).lines().map(Result::unwrap);
    assert!(lines.next().unwrap().starts_with("s2alloc: double free"));
    let mut tries = (0..6000).inspect(|_| std::thread::sleep(std::time::Duration::from_millis(10)));
    let is_filed = tries.any(|_| fs::read_to_string(&json).unwrap().contains("double free"));
    // SAFETY: `kill` touches no memory, and the group is our own child's.
    unsafe { libc::kill(-(child.id() as libc::pid_t), libc::SIGKILL) };
    child.wait().unwrap();
    assert!(is_filed);
}

#[test]
fn a_reader_that_has_left_does_not_signal_the_program() {
    let mut command =
        check().args(["sh", "-c", r#"read line; "$0" twice; sleep 0.5; echo alive"#]).args([program()]).command();
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    drop((child.stderr.take(), child.stdin.take()));
    let mut printed = String::new();
    child.stdout.take().unwrap().read_to_string(&mut printed).unwrap();
    assert_eq!((child.wait().unwrap().code(), &*printed), (Some(FAULTS_FOUND), "alive\n"));
}

#[test]
fn junit_and_sarif_have_each_fault_and_keep_a_command_as_text() {
    let folder = tempfile::tempdir().unwrap();
    let flags =
        ["junit", "sarif", "json", "log-file"].map(|flag| format!("--{flag}={}/%p.{flag}", folder.path().display()));
    let mut command = check().args(flags).args([program()]).args(["twice", "<a>&\"]]>\x1b"]).command();
    let mut child = command.stderr(Stdio::null()).spawn().unwrap();
    assert_eq!(child.wait().unwrap().code(), Some(FAULTS_FOUND));
    let read = |flag| fs::read_to_string(folder.path().join(format!("{}.{flag}", child.id()))).unwrap();

    let junit = read("junit");
    assert!(
        junit.contains(r#"tests="2" failures="1" errors="0""#) && junit.contains(r#"<failure type="double free""#),
        "{junit}"
    );
    assert!(junit.contains(r"&lt;a&gt;&amp;&quot;]]&gt;\x1b") && !junit.contains("<a>"), "{junit}");

    let sarif: Value = serde_json::from_str(&read("sarif")).unwrap();
    let result = &sarif["runs"][0]["results"][0];
    let place = &result["locations"][0]["physicalLocation"];
    assert_eq!((&sarif["version"], &result["ruleId"]), (&"2.1.0".into(), &"double-free".into()));
    assert_eq!(place["artifactLocation"]["uri"], "tests/check/trust.c");
    assert_eq!(place["region"]["startLine"], marked_line("trust.c", "/* twice */").unwrap());

    assert!(read("json").contains("double free") && read("log-file").contains("== Invalid free()"));
}

#[test]
#[ignore = "needs gdb"]
fn gdb_stops_with_the_guilty_frame_on_the_stack() {
    let has_watchpoints = checked(&program(), &["word_load"]).1["coverage"]["watchpoints_refused"] == false;
    for case in ["twice", "blocked_signals", "short_read"].into_iter().chain(has_watchpoints.then_some("one_byte_over"))
    {
        let script =
            r#"printf 'backtrace\ncall (int)s2alloc_describe(block)\nkill\nquit\n' | "$0" check --gdb -- "$1" "$2""#;
        let run =
            Run::plain("sh").env("S2ALLOC_LIBRARY", library()).args(["-c", script, env!("CARGO_BIN_EXE_s2alloc")]);
        let outcome = run.args([program()]).arg(case).run();
        let place = format!("trust.c:{}\n", marked_line("trust.c", &format!("/* {case} */")).unwrap());
        assert!(outcome.stdout.contains(&place) && outcome.stderr.contains(&place), "{outcome}");
        assert!(outcome.stderr.contains(" is at offset 0 in the "), "{outcome}");
    }
}
