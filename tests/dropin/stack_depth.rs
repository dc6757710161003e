//! No call needs over 4 KiB of its caller's stack, unless it reports, walks a stack or sweeps.

use crate::common::{self, Run};

/// The promise is the release build's. Assertions and less inlining make larger frames.
fn limit() -> usize {
    if common::is_release() { 4 << 10 } else { 8 << 10 }
}

/// A sampled block's stack is walked.
const OPTIONS: [&str; 5] = ["fast", "default", "strict,sample=0", "paper", "contexts=on"];

fn program(case: &str) -> Run {
    Run::preloaded(common::compile_with("stack_depth.c", &["-Wl,-z,now", "-fPIE", "-pie"])).arg(case)
}

#[track_caller]
fn assert_shallow(case: &str) {
    let mut too_deep = Vec::new();
    for options in OPTIONS {
        let outcome = program(case).options(options).run();
        outcome.assert_clean();
        assert!(!outcome.stdout.is_empty(), "{outcome}");
        for line in outcome.stdout.lines() {
            let (call, depth) = line.split_once('=').unwrap();
            if depth.parse::<usize>().unwrap() > limit() {
                too_deep.push(format!("{call} takes {depth} bytes with {options}"));
            }
        }
    }
    assert!(too_deep.is_empty(), "over {} bytes of stack:\n{}", limit(), too_deep.join("\n"));
}

#[test]
fn allocating_freeing_and_a_threads_start_and_exit_need_little_stack() {
    assert_shallow("allocation");
}

#[test]
fn trimming_and_verifying_need_little_stack() {
    assert_shallow("upkeep");
}

#[test]
fn statistics_need_little_stack() {
    assert_shallow("statistics");
}

#[test]
fn a_thread_with_the_smallest_stack_can_allocate() {
    for options in OPTIONS.into_iter().chain(["strict"]) {
        program("smallest_stack").options(options).run().assert_clean();
    }
}
