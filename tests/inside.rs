//! The hook for reports, the counts of faults, and the names of threads.
#![cfg(target_env = "gnu")]

mod common;

use common::Run;

fn case(name: &str) -> Run {
    let include = format!("-I{}", common::root().join("ffi/include").display());
    let program = common::compile_with("inside.c", &[&include, common::library().to_str().unwrap()]);
    Run::preloaded(program).arg(name)
}

#[test]
fn a_hook_gets_the_fields_before_the_abort_and_may_allocate() {
    for profile in common::FULL_PROFILES {
        let outcome = case("hooked").options(profile).run();
        outcome.assert_report("overflow");
        assert!(outcome.stdout.starts_with("hook first: overflow size=24 count=1 fatal=1 faults=1 "), "{outcome}");
        let signature = outcome.stdout.split("signature=").nth(1).unwrap();
        assert!(outcome.value("depth") > 1 && outcome.stderr.contains(&format!("signature: {signature}")), "{outcome}");
    }
}

#[test]
fn with_errors_logged_the_program_goes_on_after_its_hook() {
    let outcome = case("hooked").options("on_error=log").run();
    assert!(outcome.value("fatal") == 0 && outcome.stdout.ends_with("went on\n"), "{outcome}");
}

#[test]
fn a_bad_access_reaches_the_hook_and_the_statistics() {
    let outcome = case("bad_access").options("on_error=log").run();
    assert!(outcome.stdout.starts_with("hook first: bad access") && outcome.value("bad_accesses") == 1, "{outcome}");
}

#[test]
fn a_fault_in_the_hook_is_logged_and_does_not_reach_it() {
    let outcome = case("faulty_hook").options("on_error=log").run();
    assert_eq!((&*outcome.stdout, outcome.reports().len()), ("in the hook\nwent on\n", 2), "{outcome}");
    let outcome = case("faulty_hook").run();
    assert_eq!(
        (&*outcome.assert_signal(libc::SIGABRT).stdout, outcome.reports().len()),
        ("in the hook\n", 2),
        "{outcome}"
    );
}

#[test]
fn neither_exit_nor_another_threads_fault_cuts_the_hook_short() {
    for has_second_fault in [0, 1] {
        let outcome = case("slow_hook").arg(has_second_fault).run();
        assert!(outcome.assert_signal(libc::SIGABRT).stdout.contains("the hook is done"), "{outcome}");
    }
}

#[test]
#[ignore = "waits for ten seconds"]
fn a_hook_that_never_returns_does_not_keep_the_process_alive() {
    case("stuck_hook").run().assert_report("overflow");
}

#[test]
fn the_hooks_address_lies_only_in_read_only_memory() {
    let outcome = case("hook_is_read_only").run();
    assert_eq!((outcome.value("read_only"), outcome.value("writable")), (1, 0));
}

#[test]
fn a_report_names_its_thread() {
    for (options, words) in [
        ("", "\n  thread name: tests::parses\n"),
        ("on_error=log", "\n  thread name: tests::parses\n"),
        ("log_format=json", r#""thread_name":"tests::parses""#),
    ] {
        let outcome = case("named_thread").options(options).run();
        assert!(outcome.stderr.contains(words), "{outcome}");
    }
}
