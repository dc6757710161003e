//! Each row of the guarantees, in every profile that keeps it.

use crate::common::{FULL_PROFILES, PROFILES, RANDOM_PROFILES};
use crate::subject::{ALL_SIZES, LARGE_SIZES, SMALL_SIZES, Subject, subjects};

const MIB: usize = 1 << 20;

#[test]
fn a_double_free_is_reported_at_the_call() {
    for subject in subjects(&PROFILES, ALL_SIZES) {
        subject.reports_freed("double_free", 0, "double free");
        subject.reports_freed("realloc_freed", 0, "double free");
    }
}

#[test]
fn a_double_free_is_reported_after_other_frees_and_across_threads() {
    for subject in subjects(&FULL_PROFILES, ALL_SIZES) {
        subject.reports_freed("double_free_after_other_frees", 0, "double free");
        subject.reports_freed("double_free_across_threads", 0, "double free");
    }
}

#[test]
fn an_interior_pointer_is_reported_at_the_call() {
    for subject in subjects(&PROFILES, &ALL_SIZES[1..]) {
        let aligned_middle = (subject.size / 32 * 16).max(4);
        for (case, index) in [("free_interior", 1), ("realloc_interior", aligned_middle)] {
            let outcome = subject.misuse(case, index);
            let report = outcome.assert_report("invalid free");
            let block = outcome.value("block") - index;
            let named = (report.address, report.size);
            assert_eq!(named, (block, Some(subject.size)), "{outcome}");
        }
    }
}

#[test]
fn a_foreign_pointer_is_reported_at_the_call() {
    for subject in subjects(&PROFILES, &[24]) {
        for case in ["free_foreign", "realloc_foreign"] {
            for place in 0..4 {
                let outcome = subject.misuse(case, place);
                let report = outcome.assert_report("invalid free");
                let named = (report.address, report.size);
                assert_eq!(named, (outcome.value("block"), None), "{outcome}");
            }
        }
    }
}

#[test]
fn an_overflow_by_one_byte_is_reported_at_free() {
    for subject in subjects(&PROFILES, ALL_SIZES) {
        subject.reports_live("overflow_by_nul", 0, "overflow");
        subject.reports_live("overflow_by_letter", 0, "overflow");
    }
}

#[test]
fn an_overflow_is_reported_however_the_block_was_made() {
    for subject in subjects(&FULL_PROFILES, ALL_SIZES) {
        for (case, index) in [
            ("overflow_of_zeroed", 0),
            ("overflow_of_aligned", 64),
            ("overflow_of_aligned", 4096),
            ("overflow_after_realloc_from", subject.size + 1),
            ("overflow_after_realloc_from", subject.size / 2 + 1),
        ] {
            subject.reports_live(case, index, "overflow");
        }
    }
}

#[test]
fn an_overflow_is_reported_at_realloc() {
    for subject in subjects(&PROFILES, ALL_SIZES) {
        for new_size in [subject.size, subject.size + 1, 3 * subject.size] {
            subject.reports_live("overflow_before_realloc_to", new_size, "overflow");
        }
    }
}

#[test]
fn a_free_with_the_wrong_size_is_reported() {
    for subject in subjects(&PROFILES, ALL_SIZES) {
        subject.reports_live("free_with_size", subject.size + 1, "wrong size");
        subject.reports_live("free_aligned_with_size", subject.size - 1, "wrong size");
    }
}

#[test]
fn a_runaway_meets_a_guard_within_a_mebibyte() {
    for subject in subjects(&PROFILES, &[48, 1000, 20_000, 65_536, 65_537, MIB]) {
        subject.misuse("write_runaway", 0).assert_signal(libc::SIGSEGV);
        let outcome = subject.observe("distance_to_guard").unsampled().run();
        assert!(outcome.assert_clean().value("distance") <= MIB, "{outcome}");
    }
}

#[test]
fn a_write_after_free_is_reported_before_the_slot_is_reused() {
    for subject in subjects(&FULL_PROFILES, SMALL_SIZES) {
        for byte in subject.bytes() {
            subject.reports_freed("write_after_free", byte, "write after free");
        }
    }
}

#[test]
fn a_write_after_free_is_reported_at_every_byte() {
    for profile in FULL_PROFILES {
        let subjects = subjects(&[profile], &[200]);
        for (byte, subject) in (0..200).zip(subjects.iter().cycle()) {
            subject.reports_freed("write_after_free", byte, "write after free");
        }
    }
}

#[test]
fn paper_checks_every_byte_of_slots_up_to_4_kib_and_a_mark_in_larger_ones() {
    for subject in subjects(&["paper"], &[1, 100, 2000]) {
        subject.reports_freed("write_after_free", subject.size - 1, "write after free");
    }
    // Each of 64 marks is missed at most half the time: a false alarm in 2^64.
    for subject in subjects(&["paper"], &[5000, 40_000]) {
        subject.misuse("fill_after_free", 0x41).assert_report("write after free");
    }
}

/// Each of 64 marks is missed at most half the time: a false alarm in 2^64.
#[test]
fn strict_reports_a_write_of_zeros_after_free() {
    for subject in subjects(&["strict"], &[64, 1000, 20_000]) {
        subject.misuse("fill_after_free", 0).assert_report("write after free");
    }
}

#[test]
fn a_freed_block_reads_as_zeros_but_for_the_keyed_mark() {
    for subject in subjects(&FULL_PROFILES, &SMALL_SIZES[..8]) {
        let outcome = subject.observe("freed_contents").run();
        let mark = if subject.options == "strict" { 8 } else { 0 };
        assert!(outcome.assert_clean().value("nonzero") <= mark, "{outcome}");
    }
}

#[test]
fn a_new_or_regrown_block_holds_no_old_data() {
    for subject in subjects(&FULL_PROFILES, ALL_SIZES) {
        subject.observe("new_blocks_are_zero").run().assert_clean();
        subject.observe("regrown_bytes_are_zero").run().assert_clean();
    }
}

#[test]
fn any_access_to_a_freed_large_block_faults() {
    for subject in subjects(&PROFILES, LARGE_SIZES) {
        let last = subject.size - 1;
        for (case, byte) in [
            ("read_freed", 0),
            ("write_freed", last),
            ("read_freed_after_allocations", last / 2),
            ("read_left_by_realloc", 0),
        ] {
            // Warming up churns the size, which then moves into slots if it can.
            let has_slots = subject.size <= 512 << 10 && ["fast", "default"].contains(&subject.options);
            let subject = Subject { warm: subject.warm && case == "read_freed" && !has_slots, ..subject };
            subject.misuse(case, byte).assert_signal(libc::SIGSEGV);
        }
    }
}

/// 384 draws from 128 equal outcomes give 96 or fewer different ones with a chance below 10^-17.
/// Six bits could give only 64.
#[test]
fn the_next_block_has_seven_bits_of_entropy() {
    let sample = subjects(&RANDOM_PROFILES, &[1, 1000, 20_000, 65_536, MIB]);
    for subject in sample.iter().filter(|subject| subject.hooks.is_empty()) {
        let outcome = subject.observe("next_block_outcomes").run();
        assert!(outcome.assert_clean().value("outcomes") > 96, "{outcome}");
    }
}

#[test]
fn the_block_just_freed_is_never_the_next() {
    for subject in subjects(&PROFILES, &[1, 31, 1000, 20_000, 65_537]) {
        subject.observe("freed_block_is_not_next").run().assert_clean();
    }
}

#[test]
fn writing_all_around_blocks_does_not_mislead_the_allocator() {
    for subject in subjects(&PROFILES, &[16, 1000, 20_000, 200_000]) {
        let run = subject.observe("heap_survives_scribbling");
        let outcome = run.options(&format!("{},on_error=log", subject.options)).run();
        assert!(outcome.status.success(), "{outcome}");
    }
}
