//! Busy, correct programs get no report and do not grow.

use std::env;
use std::time::Duration;

use crate::common::{FALLBACKS, PROFILES, emulated};
use crate::{passes, passes_with, program};

/// qemu-user can deadlock in a fork beside busy threads, so there the program forks only alone.
fn threads(count: usize) -> String {
    format!("stress.c threads {count} {}", u8::from(emulated()))
}

#[test]
fn a_correct_program_gets_no_report_in_any_profile() {
    let mixtures = ["fast,neighbours=2,quarantine=16k", "spare=30,wipe_limit=256,entropy=12"];
    for options in PROFILES.iter().chain(&mixtures) {
        program("stress.c one_thread").options(options).run().assert_clean();
        program(&threads(40)).options(options).run().assert_clean();
    }
}

#[test]
fn a_correct_program_gets_no_report_on_any_fallback() {
    for hooks in FALLBACKS.iter().chain(&["no_guard_markers,map_count=100"]) {
        passes_with(hooks, "stress.c one_thread");
        passes_with(hooks, &threads(12));
    }
}

#[test]
fn memory_freed_by_another_thread_is_used_again() {
    passes("stress.c producer_and_consumer");
}

/// For a long run that prints its figures:
///
/// `SOAK_SECONDS=600 cargo test --test dropin soak -- --nocapture`
#[test]
fn a_soak_shows_no_report_and_no_growth() {
    if crate::common::qemu_lacks("a resident size of the guest's own") {
        return;
    }
    let seconds = env::var("SOAK_SECONDS").map_or(4, |text| text.parse().unwrap());
    let run = program("soak.c").arg(seconds);
    let outcome = run.timeout(Duration::from_secs(seconds + 300)).run();
    print!("{}", outcome.assert_clean().stdout);
}
