//! Each defence that an option tunes, and the harder cases, from C.
//!
//! Every comparison fails if the option has no effect.

use crate::common::{self, Outcome, PROFILES, RANDOM_PROFILES, Run};
use crate::subject::{Subject, subjects};

fn run(options: &str, words: &str) -> Outcome {
    let program = common::compile("defences.c");
    Run::preloaded(program).args(words.split(' ')).options(options).run()
}

#[track_caller]
fn measure(options: &str, words: &str, name: &str) -> usize {
    let outcome = run(options, words);
    assert!(outcome.status.success(), "{outcome}");
    outcome.value(name)
}

fn c_subjects(profiles: &[&'static str], sizes: &[usize]) -> impl Iterator<Item = Subject> {
    let subjects = subjects(profiles, sizes).into_iter();
    subjects.map(|subject| Subject { rust: false, ..subject })
}

#[test]
fn an_overflow_is_reported_at_every_size() {
    let profiles = if common::emulated() { &["default"][..] } else { &PROFILES };
    for profile in profiles {
        let run = Run::preloaded(common::compile("observe.c")).arg("overflow_every_size");
        let outcome = run.options(profile).run();
        assert!(outcome.status.success(), "{outcome}");
        assert!(outcome.value("caught") > 1000, "{outcome}");
    }
}

#[test]
fn damage_is_reported_after_its_thread_has_ended_or_its_page_was_given_back() {
    // Among so many blocks the damaged one may be sampled, and the write would then fault at once.
    for subject in c_subjects(&["default", "strict,sample=0"], &[100, 3000, 20_000]) {
        for case in [
            "write_after_free_by_finished_thread",
            "write_after_free_before_trim",
            "write_after_free_after_trim",
            "write_after_free_between_trims",
        ] {
            subject.reports_freed(case, subject.size - 1, "write after free");
        }
    }
}

/// `fast` reserves nothing for the offset, so it takes sizes that leave slack in their slots.
#[test]
fn an_underflow_is_reported_before_the_slot_is_reused() {
    for subject in c_subjects(&RANDOM_PROFILES, &[100, 3000]).chain(c_subjects(&["fast"], &[260, 3000])) {
        subject.reports_freed("underflow", 0, "write after free");
    }
}

/// 256 draws of 128 values give 64 or fewer different ones with a chance below 10^-39.
#[test]
fn canaries_differ_from_block_to_block_and_are_never_ascii() {
    for profile in PROFILES {
        for size in [15, 1000, 100_000] {
            assert!(measure(profile, &format!("canaries {size}"), "different") > 64);
        }
    }
}

/// With 50,000 draws over at most 10,000 places, a false alarm is rarer than 10^-9.
#[test]
fn a_block_starts_at_a_random_offset_within_the_reserve() {
    let offsets = |options| measure(options, "slots_and_offsets 2000", "offsets");
    assert!(offsets("default") >= 2000 * 11 / 100 / 16);
    assert!(offsets("strict") >= 2000 * 25 / 100 / 16);
    assert!(offsets("offset_reserve=0") <= 4);
}

/// The medians, of 20,000 gaps each, are near 11, 30 and 177. For one to be off by a third is rarer than 10^-9.
#[test]
fn entropy_and_window_set_the_number_of_candidates() {
    let gap = |options| measure(options, "window_width 200", "gap");
    let gaps = ["fast", "entropy=4", "default", "window=all"].map(gap);
    assert!(matches!(gaps, [1, 7..=15, 20..=45, 118..=240]), "{gaps:?}");
}

/// Without a quarantine, a slot waits only for the rest of its batch and for one more free. Over 4000
/// rounds, that none is then reused within 7 frees has a chance below 10^-50.
#[test]
fn the_quarantine_holds_a_slot_back() {
    let delay = |options| measure(options, "reuse_delay 1000", "delay");
    let undelayed = delay("quarantine=0");
    assert!((1..7).contains(&undelayed), "{undelayed}");
    assert!(delay("fast") >= 8 && delay("default") >= 7);
    assert!(delay("strict") >= 93);
    assert!(delay("quarantine=1m") >= 512);
}

/// Fewer than 128 slots are held, so 20,000 patrols miss one with a chance below 10^-60.
#[test]
fn the_quarantine_is_patrolled() {
    run("strict", "damage_in_quarantine 1000").assert_report("write after free");
}

/// The means are of 400 waits. The first ratio is near 2 and the second near 5; to fall below
/// 1.3 and 2 is rarer than 10^-8.
#[test]
fn patrols_and_neighbour_checks_find_damage_sooner() {
    let wait = |options, byte| {
        let words = format!("allocations_until_report 400 {byte}");
        measure(options, &words, "allocations")
    };
    let options = "window=all,offset_reserve=0";
    let (unaided, patrolled) = (wait(options, 399), wait(options, 0));
    let with_neighbours = wait("window=all,offset_reserve=0,neighbours=2", 399);
    assert!(13 * patrolled < 10 * unaided, "{patrolled} {unaided}");
    assert!(2 * with_neighbours < unaided, "{with_neighbours} {unaided}");
}

/// The ratio is near 2, over 50,000 slots: a false alarm is rarer than 10^-9.
#[test]
fn spare_slots_are_never_handed_out() {
    let pages = |options| measure(options, "layout 100", "pages");
    let (dense, sparse) = (pages("default"), pages("spare=50"));
    assert!(2 * sparse > 3 * dense, "{sparse} {dense}");
}

/// Of about 200 sub-bags, 10% against 90% get a guard: a false alarm is rarer than 10^-9.
#[test]
fn the_guard_rate_sets_the_number_of_guards() {
    let guards = |options| measure(options, "layout 100", "guards");
    let (few, many) = (guards("default"), guards("guard_rate=90"));
    assert!(few > 0 && many > 2 * few, "{few} {many}");
}

#[test]
fn classes_interleave_in_the_address_space() {
    for profile in PROFILES {
        assert!(measure(profile, "interleaving 100 300", "changes") > 20);
    }
}

#[test]
fn strict_catches_two_frees_that_race() {
    for _ in 0..30 {
        run("strict", "racing_double_free 20000").assert_report("double free");
    }
}
