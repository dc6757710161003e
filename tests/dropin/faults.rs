//! A failing system call gives NULL or a weaker guard: never a crash, a leak or a damaged block.

use crate::common::{self, FULL_PROFILES, Outcome, Run, emulated};
use crate::program;

const CALLS: [&str; 4] = ["mmap", "mremap", "mprotect", "madvise"];

/// Which call sites are reached depends on the kernel's features and the budget of mappings.
const KERNELS: [&str; 3] =
    ["map_count=65530", "map_count=65530,no_guard_markers,no_dontunmap,no_populate", "map_count=60,no_guard_markers"];

#[track_caller]
fn survive(case: &str, profile: &str, hooks: &str) -> Outcome {
    let outcome = program("faults.c").arg(case).options(profile).hooks(hooks).run();
    outcome.assert_clean();
    outcome
}

/// How often the workload makes each of `CALLS`, less the loader's share.
fn count_calls(profile: &str, kernel: &str) -> [usize; 4] {
    let [all, idle] = ["once", "nothing"].map(|case| {
        let tracer = Run::preloaded(common::compile("count_calls.c"));
        let run = tracer.args([common::compile("faults.c")]).arg(case);
        run.options(profile).hooks(kernel).run()
    });
    CALLS.map(|call| all.assert_clean().value(call) - idle.value(call))
}

/// Fails each of the first 24 calls of a kind, and a spread of 24 of the later ones, which come
/// from the same sites over and over. With `every`, fails them all.
fn sweep(profile: &str, kernel: &str, every: bool) {
    // qemu-user has no ptrace to count with.
    let counts = if emulated() { [3; 4] } else { count_calls(profile, kernel) };
    for (call, count) in CALLS.into_iter().zip(counts) {
        let step = if every { 1 } else { count / 24 + 1 };
        for nth in (1..=count).filter(|nth| *nth <= 24 || nth % step == 0) {
            let hooks = format!("{kernel},fail_only={call},fail={nth}");
            let outcome = survive("once", profile, &hooks);
            let failures = outcome.value("failures") + outcome.value("late_failures");
            assert!(failures <= 1, "one failure had lasting effects\n{outcome}");
        }
    }
    assert!(counts[0] > 0 && counts[3] > 0, "no call was seen: {counts:?}");
}

#[test]
fn one_failing_call_does_no_harm() {
    for (kernel, profile) in KERNELS.iter().zip(FULL_PROFILES.iter().cycle()) {
        sweep(profile, kernel, false);
    }
}

#[test]
#[ignore = "takes a minute or more"]
fn one_failing_call_does_no_harm_wherever_it_comes() {
    for (kernel, profile) in KERNELS.iter().zip(FULL_PROFILES.iter().cycle().skip(1)) {
        sweep(profile, kernel, true);
    }
}

#[test]
fn calls_that_fail_for_good_give_null_or_weaker_guards() {
    for (kernel, profile) in KERNELS.iter().zip(FULL_PROFILES.iter().cycle()) {
        for from in [1, 2, 5, 20, 100] {
            let outcome = survive("once", profile, &format!("{kernel},fail_from={from}"));
            assert!(from > 5 || outcome.value("failures") > 0, "{outcome}");
        }
        for call in CALLS {
            for from in [1, 10] {
                survive("once", profile, &format!("{kernel},fail_only={call},fail_from={from}"));
            }
        }
    }
}

#[test]
fn frequent_failures_leak_nothing() {
    if common::qemu_lacks("threads that give back all of its own memory") {
        return;
    }
    for (kernel, profile) in KERNELS.iter().zip(FULL_PROFILES.iter().cycle()) {
        survive("repeatedly", profile, &format!("{kernel},fail_rate=5"));
    }
}
