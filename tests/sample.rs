//! `sample` and `guard_spacing`: bad reads and writes that meet a guard.
#![cfg(target_env = "gnu")]

mod common;

use common::{FULL_PROFILES, Run, compile, qemu_lacks};

fn case(name: &str) -> Run {
    Run::preloaded(compile("sample.c")).arg(name).options("sample=1")
}

#[test]
fn a_bad_access_to_a_sample_is_reported_at_the_instruction_with_its_stacks() {
    for (name, later_frees, finding) in [
        ("read_past_the_end", 0, "offset 48 was touched, which is in a guard page"),
        ("write_before_the_start", 0, "offset -1 was touched, which is in a guard page"),
        ("read_after_free", 0, "offset 8 was touched after the block was freed"),
        ("read_after_free", 1500, "offset 8 was touched after the block was freed"),
    ] {
        let outcome = case(name).arg(later_frees).run();
        outcome.assert_signal(libc::SIGSEGV);
        assert!(outcome.stderr.contains(&format!("of 48 bytes: {finding}")), "{outcome}");
        let is_own = |title| outcome.stack(title).first().is_some_and(|frame| frame.0.contains("/sample-"));
        assert_eq!(
            ["allocated", "freed", "accessed"].map(is_own),
            [true, name == "read_after_free", true],
            "{outcome}"
        );
    }
}

#[test]
fn without_samples_a_stale_read_goes_unseen() {
    case("read_after_free").options("").run().assert_clean();
}

#[test]
fn a_sample_keeps_the_checks_of_any_block() {
    case("write_into_the_slack").run().assert_report("overflow");
    case("double_free").run().assert_report("double free");
}

#[test]
fn a_program_may_go_on_after_a_bad_access() {
    let outcome = case("read_after_free").options("sample=1,on_error=log").run();
    assert!(outcome.status.success() && outcome.reports().len() == 1, "{outcome}");
}

#[test]
fn a_programs_own_handler_gets_every_fault_and_never_sees_ours() {
    case("own_handler").options("strict").run().assert_clean();
    let outcome = case("own_handler").arg(1).run();
    assert!(outcome.status.success() && outcome.reports().len() == 1, "{outcome}");
}

/// Intervals are uniform, so that of 99 or more none is in the lowest or the highest third has a chance below 10^-17.
#[test]
fn samples_come_at_random_intervals_in_every_lane() {
    for (options, every) in
        [("strict", 5000), ("sample=100", 100), ("paper,sample=100", 100), ("trace,sample=100", 100)]
    {
        let outcome = case("intervals").arg(150 * every).options(options).run();
        let [samples, shortest, longest] = ["samples", "shortest", "longest"].map(|name| outcome.value(name));
        assert!((99..=300).contains(&samples), "{outcome}");
        assert!((every / 2..every * 5 / 6).contains(&shortest), "{outcome}");
        assert!((every * 7 / 6..=every * 3 / 2).contains(&longest), "{outcome}");
    }
}

#[test]
fn memory_and_mappings_are_bounded() {
    if !qemu_lacks("figures of the guest's own memory") {
        case("bounded").run().assert_clean();
        case("addresses_give_way").run().assert_clean();
    }
}

#[test]
fn correct_calls_get_no_report() {
    for profile in FULL_PROFILES {
        case("correct_calls").options(&format!("{profile},sample=2")).run().assert_clean();
    }
}

#[test]
fn samples_need_no_system_call_that_the_heap_does_not() {
    if !qemu_lacks("seccomp") {
        for name in ["threads", "before_the_first_call"] {
            Run::preloaded(compile("sandbox.c")).arg(name).options("strict,sample=50").run().assert_clean();
        }
    }
}

#[test]
fn in_strict_a_guard_follows_within_64_kib() {
    for size in [16, 100, 4000, 20_000] {
        let outcome = case("farthest_guard").arg(size).options("strict,sample=0").run();
        assert!(outcome.value("farthest") <= (64 << 10) + outcome.value("page"), "{outcome}");
    }
    let outcome = case("farthest_guard").arg(100).options("strict,sample=0,guard_spacing=none,guard_rate=0").run();
    assert!(outcome.value("farthest") > 256 << 10, "{outcome}");
}
