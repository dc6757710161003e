//! Memory and address space follow what is live.

use crate::common::{FULL_PROFILES, PROFILES, Run, qemu_lacks};
use crate::program;

const SWEEP: &str = "sweep=on";
const CONTEXTS: &str = "contexts=on";

/// A case of `space.c` in every profile, and in `default` with each of `features`.
fn runs(features: &[&str], case: &str) -> Vec<Run> {
    if qemu_lacks("figures and limits of the guest's own") {
        return Vec::new();
    }
    PROFILES.iter().chain(features).map(|options| program(&format!("space.c {case}")).options(options)).collect()
}

/// Asserts that each of [`runs`] passes, with no report.
#[track_caller]
fn holds(features: &[&str], case: &str) {
    holds_with("", features, case);
}

#[track_caller]
fn holds_with(hooks: &str, features: &[&str], case: &str) {
    for run in runs(features, case) {
        run.hooks(hooks).run().assert_clean();
    }
}

#[test]
fn shrinking_gives_the_rest_back() {
    for sizes in ["500000 40000 40000", "400000 200000 400000", "60000 36000 1000"] {
        holds(&[SWEEP, CONTEXTS], &format!("shrink {sizes}"));
    }
}

#[test]
fn what_a_shrink_cut_off_comes_back_as_zeros() {
    holds(&[SWEEP, CONTEXTS], "shrink_and_grow");
}

#[test]
fn a_reused_buffer_costs_only_the_pages_that_are_touched() {
    for size in [60_000, 200_000] {
        holds(&[SWEEP, CONTEXTS], &format!("sparse {size}"));
    }
}

/// A context's large blocks keep their addresses, and so cannot hand their pages on.
#[test]
fn churning_large_buffers_reuses_their_pages() {
    for size in [160_000, 6 << 20] {
        holds(&[], &format!("churn {size}"));
    }
    holds(&[SWEEP], "churn 160000");
}

/// A context's addresses are its own for good.
#[test]
fn address_space_and_page_tables_go_back() {
    for blocks in ["30000 20000", "200000 5000"] {
        holds_with("map_count=1000", &[SWEEP], &format!("returned {blocks} 1"));
        // Without a trim, `paper`'s wide window pins hundreds of sub-bags.
        for profile in FULL_PROFILES.iter().filter(|_| !qemu_lacks("figures of the guest's own")) {
            program(&format!("space.c returned {blocks} 0"))
                .options(profile)
                .hooks("map_count=1000")
                .run()
                .assert_clean();
        }
    }
}

#[test]
fn unmapping_sub_bags_leaves_their_neighbours_a_guard() {
    for run in runs(&[SWEEP], "guards_outlast_unmapping") {
        run.unsampled().run().assert_clean();
    }
}

#[test]
fn room_to_grow_and_the_quarantine_give_way_before_a_call_fails() {
    for resource in [libc::RLIMIT_AS, libc::RLIMIT_DATA] {
        holds(&[SWEEP], &format!("room_gives_way {resource}"));
    }
}

#[test]
fn growing_a_buffer_in_steps_moves_it_a_bounded_number_of_bytes() {
    for step in [4096, 100_000, 1 << 20] {
        holds(&[SWEEP, CONTEXTS], &format!("grow_in_steps {step}"));
    }
}

#[test]
fn a_stacks_address_makes_no_new_context() {
    for in_heap in [0, 1] {
        for profile in PROFILES {
            program(&format!("space.c coroutines {in_heap}"))
                .options(&format!("{profile},{CONTEXTS}"))
                .run()
                .assert_clean();
        }
    }
}

#[test]
fn idle_contexts_give_their_pages_back() {
    holds(&[SWEEP, CONTEXTS], "idle_contexts");
}
