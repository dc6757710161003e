//! Buffers and arrays cost few system calls, page faults and mappings, whatever else the program does.

use crate::common::qemu_lacks;
use crate::program;

const SWEEP: &str = "sweep=on";
const CONTEXTS: &str = "contexts=on";
/// A sample costs system calls and pages of its own.
const STRICT: &str = "strict,sample=0";
const FEW_MAPPINGS: &str = "map_count=1000";

/// Asserts that a case of `buffers.c` passes with no report, under each of `options`.
#[track_caller]
fn holds(options: &[&str], case: &str) {
    holds_with("", options, case);
}

#[track_caller]
fn holds_with(hooks: &str, options: &[&str], case: &str) {
    for options in options.iter().filter(|_| !qemu_lacks("figures and limits of the guest's own")) {
        program(&format!("buffers.c {case}")).options(options).hooks(hooks).run().assert_clean();
    }
}

/// Whether the kernel has guard markers, without which guards cost mappings.
fn has_markers() -> bool {
    let release = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
    let numbers: Vec<u32> = release.split(['.', '-']).take(2).map(|number| number.trim().parse().unwrap()).collect();
    let has_them = numbers >= vec![6, 13];
    if !has_them {
        eprintln!("skipped: this kernel has no guard markers");
    }
    has_them
}

#[test]
fn a_churned_size_costs_no_system_call() {
    for size in [65_537, 160_000, 512 << 10] {
        holds(&["fast", "default", CONTEXTS], &format!("churn_without_system_calls {size}"));
    }
}

#[test]
fn pages_are_reused_however_many_large_blocks_are_live() {
    for hooks in ["map_count=2000", "map_count=2000,no_guard_markers"] {
        holds_with(hooks, &["default", CONTEXTS], "churn_beside_many 200000");
    }
    for size in [200_000, 1_000_000] {
        holds_with("map_count=5000", &["default", STRICT, SWEEP], &format!("churn_beside_many {size}"));
    }
}

#[test]
fn larger_blocks_of_mixed_sizes_keep_their_pages() {
    for size in [600_000, 3 << 20] {
        holds(&["default", STRICT, SWEEP], &format!("mixed_sizes_keep_their_pages {size}"));
    }
}

#[test]
fn cached_pages_go_with_the_live_blocks() {
    holds(&["default", SWEEP, CONTEXTS], "cached_pages_follow_the_live_blocks");
}

#[test]
fn freeing_and_reusing_a_block_does_not_fault_in_its_untouched_pages() {
    for size in [30_000, 60_000, 1_000_000] {
        holds(&["fast", "default", CONTEXTS], &format!("untouched_pages_stay_out {size}"));
    }
    holds(&["default", STRICT, SWEEP, CONTEXTS], "roomy_buffer_after_a_sparse_one 1500000");
}

#[test]
fn a_block_whose_untouched_pages_were_released_is_still_wiped_and_checked() {
    for profile in ["fast", "default"] {
        let run = program("buffers.c sparse_blocks_are_wiped_and_checked 60000").options(profile);
        run.run().assert_report("write after free");
    }
}

#[test]
fn advice_for_huge_pages_neither_stops_reuse_nor_reaches_a_sparse_owner() {
    for size in [3 << 20, 6 << 20] {
        holds(&["default", STRICT, SWEEP], &format!("advised_pages_are_reused_without_the_advice {size}"));
    }
}

#[test]
fn a_size_gets_huge_pages_only_once_its_blocks_have_been_filled() {
    for is_filled in [0, 1] {
        holds(&["default", STRICT, SWEEP, CONTEXTS], &format!("huge_pages_follow_filled_blocks 0 {is_filled}"));
    }
}

/// A context's addresses are its own for good.
#[test]
fn aligned_blocks_share_mappings_and_give_them_back() {
    holds_with(FEW_MAPPINGS, &["default", STRICT, SWEEP], "aligned_blocks_share_mappings 1");
    holds_with(FEW_MAPPINGS, &[CONTEXTS], "aligned_blocks_share_mappings 0");
}

/// Parked addresses wait for a sweep, which comes too late for a limit of a few MiB.
#[test]
fn freed_blocks_do_not_use_up_a_limit_that_the_program_sets() {
    for size in [3 << 20, 40 << 20] {
        holds(&["default", STRICT, SWEEP, CONTEXTS], &format!("a_late_limit_is_not_used_up {size}"));
    }
    for size in [200_000, 1 << 20] {
        holds(&["default", STRICT, CONTEXTS], &format!("the_limit_of_locked_memory_is_not_used_up {size}"));
    }
}

#[test]
fn mallopt_keeps_pages_of_any_size_with_no_defence_lost() {
    for (size, burst) in [(30_000, 100 << 20), (2 << 20, 100 << 20), (50 << 20, 100 << 20)] {
        holds(&["default"], &format!("mallopt_keeps_pages {size} {burst} 0"));
    }
    for size in [150_000, 1 << 20] {
        holds(&["default", STRICT], &format!("mallopt_keeps_pages {size} {} 1", 3 * size));
    }
}

#[test]
fn a_low_mmap_threshold_has_pages_returned_at_once() {
    holds(&["default", STRICT, SWEEP, CONTEXTS], "mallopt_has_pages_returned 200000");
}

#[test]
fn a_page_aligned_block_may_be_discarded_by_its_own_size() {
    for size in [70_000, 1_000_000, (1 << 20) - 3] {
        holds(&["default", STRICT, SWEEP, CONTEXTS], &format!("madvise_by_a_blocks_own_size {size}"));
    }
}

#[test]
fn the_many_guards_of_strict_leave_fork_few_mappings_to_copy() {
    if has_markers() {
        holds(&["strict"], "a_heap_of_small_blocks_takes_few_mappings");
    }
}
