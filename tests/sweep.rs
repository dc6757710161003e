//! `sweep=on`: a freed block is not reused while a pointer to it lives, and is once none does.
//!
//! The programs force each fallback by a seccomp filter. qemu-user has none, and its own threads
//! cannot be stopped, so there only the last test runs.

mod common;

use common::{Outcome, PROFILES, Run, compile, emulated};

// What the kernel refuses, as in `tests/c/sweep.h`.
const NO_PTRACE: u32 = 1;
const NO_TRACKING: u32 = 2;
const OLD_KERNEL: u32 = 4;
const NO_COPY: u32 = 8;
const NOT_DUMPABLE: u32 = 16;
const NO_PROC: u32 = 32;
const NO_THREADS: u32 = 64;
const OLD_TRACKING: u32 = 128;
const NO_CLOCK: u32 = 256;
const NO_REGISTERS: u32 = 512;

/// Both ways of marking, with both ways of stopping threads.
const MAIN_WAYS: [u32; 4] = [0, NO_PTRACE, NO_TRACKING, NO_TRACKING | NO_PTRACE];
/// Each way of finding and reading pages.
const READING_WAYS: [u32; 6] = [0, NO_TRACKING, OLD_TRACKING, OLD_KERNEL, NO_COPY, NOT_DUMPABLE];

const SMALL: usize = 200;
const LARGE: usize = 200_000;

fn run(program: &str, case: &str, refusals: u32, size: usize, profile: &str) -> Outcome {
    let run = Run::preloaded(compile(&format!("sweep_{program}.c")));
    run.arg(case).arg(refusals).arg(size).options(&format!("{profile},sweep=on")).run()
}

/// Each case passes quietly in each way.
fn check(program: &str, cases: &[&str], ways: &[u32]) {
    for case in cases.iter().filter(|_| !emulated()) {
        for &refusals in ways {
            run(program, case, refusals, SMALL, "default").assert_clean();
        }
    }
}

#[test]
fn a_pointer_in_a_variable_or_a_live_block_holds_a_freed_block() {
    let places = ["global", "initialized_global", "tls", "stack", "own_register", "small_block", "large_block"];
    check("places", &places, &READING_WAYS);
}

#[test]
fn a_pointer_in_a_mapping_of_the_program_holds_a_freed_block() {
    let places = ["private_mapping", "shared_mapping", "file_mapping", "sparse_mapping", "read_only_mapping"];
    check("places", &places, &READING_WAYS);
    check("places", &["patched_code"], &READING_WAYS);
    check("places", &["program_break", "inaccessible_mapping"], &[0, NO_TRACKING, OLD_KERNEL, NO_COPY]);
}

#[test]
fn a_pointer_in_another_thread_holds_a_freed_block() {
    check("places", &["other_stack", "other_tls", "other_register", "other_vector", "other_red_zone"], &MAIN_WAYS);
}

#[test]
fn memory_under_a_stack_that_the_program_made_is_not_dead() {
    check("places", &["under_a_coroutine", "under_a_given_stack"], &MAIN_WAYS);
}

#[test]
fn dead_stack_and_freed_blocks_hold_nothing() {
    check("places", &["dead_stack", "other_dead_stack", "freed_cycle"], &MAIN_WAYS);
}

#[test]
fn any_pointer_to_a_block_of_any_size_holds_it_in_every_profile() {
    for profile in PROFILES.iter().filter(|_| !emulated()) {
        for size in [16, 5000, LARGE] {
            for case in ["global", "interior", "just_past", "tagged", "left_by_realloc"] {
                run("places", case, 0, size, profile).assert_clean();
            }
        }
    }
}

#[test]
fn a_pointer_that_keeps_moving_is_not_missed() {
    check("races", &["between_pages", "by_realloc", "between_threads"], &MAIN_WAYS);
}

#[test]
fn a_pointer_in_memory_that_moves_or_is_protected_is_not_missed() {
    let ways = [0, NO_TRACKING, OLD_TRACKING, OLD_KERNEL, NO_COPY];
    check("races", &["by_mremap", "to_new_mappings", "behind_protection"], &ways);
}

#[test]
fn memory_comes_back_without_being_asked_for() {
    check("process", &["memory_comes_back", "many_threads_free"], &[0, OLD_KERNEL | NO_PTRACE]);
}

#[test]
fn sweeps_that_nobody_asks_for_leave_a_block_that_is_pointed_to() {
    check("process", &["held_through_unasked_sweeps"], &[0, NO_PTRACE]);
}

/// Each case of `sweep_space.c` passes quietly for each size, under each of the options.
fn check_space(cases: &[&str], sizes: &[usize], options: &[&str]) {
    for case in cases.iter().filter(|_| !emulated()) {
        for &size in sizes {
            options.iter().for_each(|options| _ = run("space", case, 0, size, options).assert_clean());
        }
    }
}

#[test]
fn a_sweep_comes_before_an_allocation_fails_for_want_of_address_space() {
    let cases = ["exhausted_again_and_again", "realloc_gets_parked_space"];
    check_space(&cases, &[SMALL, LARGE], &["fast", "default", "strict"]);
    // A context gets only its own addresses back.
    check_space(&["exhausted_again_and_again", "regrowth_gets_parked_space"], &[SMALL, LARGE], &["contexts=on"]);
    check_space(&["another_size_gets_the_space"], &[SMALL, LARGE], &PROFILES);
    check("space", &["exhausted_again_and_again", "threads_share_a_limit"], &[0, OLD_KERNEL | NO_PTRACE]);
}

#[test]
fn the_allocators_own_frames_hold_no_block_that_an_allocation_needs() {
    let ways_to_allocate = [0, 1, 2, 3];
    check_space(&["one_block_at_a_time"], &ways_to_allocate, &["default", "strict", "contexts=on"]);
    check_space(&["growth_to_the_limit"], &[LARGE], &PROFILES);
}

#[test]
fn an_allocation_fails_rather_than_take_a_block_that_is_pointed_to() {
    check_space(&["held_blocks_do_not_give_way"], &[LARGE], &PROFILES);
}

#[test]
fn a_trim_sweeps_so_that_an_empty_heap_is_small() {
    check_space(&["trim_sweeps"], &[SMALL, LARGE], &["default", "contexts=on"]);
    check_space(&["empty_heap_is_small"], &[1000, LARGE], &PROFILES);
}

#[test]
fn growing_a_buffer_in_steps_is_linear_in_copying_and_address_space() {
    check_space(&["growth_is_linear"], &[16, 5000, LARGE, 3 << 20], &["default", "strict", "contexts=on"]);
    check_space(&["growth_under_a_limit_is_linear"], &[LARGE], &["default"]);
}

/// Each mapping lengthens the pause. By `mprotect` these guards would take over 1,000, and the two layouts differ by few.
#[test]
fn the_guards_of_a_large_heap_take_hardly_more_mappings_than_markers_do() {
    let mappings = |method| {
        let run = Run::preloaded(compile("limits.c")).arg("hold_blocks").arg(1000).arg(100_000);
        run.options(&format!("sweep=on,guard_rate=100,guard_method={method}")).run().assert_clean().value("live")
    };
    assert!(emulated() || mappings("auto") < mappings("markers") + 200);
}

#[test]
fn a_sweep_that_has_failed_is_tried_again() {
    if !emulated() {
        let outcome = run("space", "failed_sweep_is_retried", 0, SMALL, "default");
        assert!(outcome.status.success() && outcome.stderr.contains("sweep: cannot read /proc"), "{outcome}");
    }
}

#[test]
fn a_thread_with_a_small_signal_stack_or_a_tiny_stack_survives_a_stop() {
    check("process", &["small_signal_stack", "tiny_stack"], &[0, NO_PTRACE]);
}

#[test]
fn statistics_count_sweeps_and_the_bytes_that_stale_pointers_hold() {
    for size in [SMALL, LARGE].into_iter().filter(|_| !emulated()) {
        run("process", "statistics", 0, size, "default").assert_clean();
    }
}

#[test]
fn threads_that_sleep_block_signals_or_have_ended_are_no_obstacle() {
    check("process", &["sleepers_with_signals_blocked", "first_thread_has_ended"], &MAIN_WAYS);
}

#[test]
fn a_thread_that_waits_for_a_stopped_one_with_the_signal_blocked_is_let_through() {
    check("process", &["blocked_thread_waits_for_a_stopped_one"], &[NO_PTRACE]);
}

#[test]
fn a_program_can_fork_exec_and_exit_during_a_sweep() {
    check("process", &["fork_during_sweeps", "exit_and_exec_during_sweeps"], &[0, NO_PTRACE]);
}

#[test]
fn signals_children_descriptors_and_errno_are_left_alone() {
    let cases = ["no_signal_is_lost", "setuid_during_sweeps", "children_descriptors_and_errno"];
    check("process", &cases, &[0, OLD_KERNEL | NO_PTRACE]);
}

#[test]
fn every_signal_sent_to_a_thread_that_is_being_stopped_is_delivered() {
    check("process", &["queued_signals_arrive_once_and_in_order"], &[0, NO_PTRACE]);
}

#[test]
fn misuse_of_a_waiting_block_is_reported() {
    for profile in PROFILES.iter().filter(|_| !emulated()) {
        run("process", "second_free", 0, SMALL, profile).assert_report("double free");
        run("process", "second_free", 0, LARGE, profile).assert_report("double free");
        run("process", "write_while_waiting", 0, SMALL, profile).assert_report("write after free");
    }
}

#[test]
fn a_sweep_that_cannot_be_sure_frees_nothing_and_says_so_once() {
    let cases: &[_] = if emulated() {
        &[("never_completes", 0, "")]
    } else {
        &[
            ("never_completes", NO_PROC, "cannot read /proc"),
            ("never_completes", NO_THREADS, "cannot start a thread"),
            ("never_completes", NO_COPY | NOT_DUMPABLE, "cannot read all memory"),
            ("unreadable_memory", NOT_DUMPABLE, "cannot read all memory"),
            ("unstoppable_thread", NO_PTRACE, "cannot stop a thread"),
            ("unstoppable_thread", NO_PTRACE | NO_CLOCK, "cannot stop a thread"),
            ("unstoppable_thread", NO_REGISTERS, "cannot stop a thread"),
        ]
    };
    for &(case, refusals, reason) in cases {
        let outcome = run("process", case, refusals, SMALL, "default");
        let said_once = outcome.stderr.lines().count() == 1 && outcome.stderr.contains(&format!("sweep: {reason}"));
        assert!(outcome.status.success() && said_once, "{outcome}");
    }
}
