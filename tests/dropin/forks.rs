//! Programs that fork.

use crate::common::{self, RANDOM_PROFILES, Run, qemu_lacks};
use crate::{passes, passes_with, program};

#[test]
fn fork_does_not_deadlock() {
    let alone = qemu_lacks("a fork that is safe beside busy threads");
    for hooks in ["", "key_tls"] {
        let line = format!("forks.c with_handlers_that_allocate {}", u8::from(alone));
        passes_with(hooks, &line);
    }
    if !alone {
        passes("forks.c while_threads_allocate");
    }
}

#[test]
fn a_program_with_one_thread_may_fork_in_a_signal_handler() {
    for options in ["default", "strict,trace", "contexts=on", "sweep=on"] {
        if options != "sweep=on" || !qemu_lacks("a way to stop threads") {
            program("forks.c in_a_signal_handler").options(options).run().assert_clean();
        }
    }
}

/// `forks.c`, preloaded and bound at its start; with the allocator linked in; and fully static.
fn however_linked(case: &str) -> [Run; 3] {
    let archive = common::library().with_extension("a");
    let built =
        |flags: &[&str]| Run::plain(common::compile_with("forks.c", &[&[archive.to_str().unwrap()], flags].concat()));
    let preloaded = Run::preloaded(common::compile_with("forks.c", &["-Wl,-z,now"]));
    [preloaded, built(&[]), built(&["-static"])].map(|run| run.arg(case))
}

/// Only a handler that has been registered past s2alloc runs inside its own.
#[test]
fn a_fork_handler_that_is_traced_does_not_wait_for_the_loader() {
    if qemu_lacks("a fork that is safe beside busy threads") {
        return;
    }
    let archive = common::hooked_library().with_extension("a");
    let run = Run::plain(common::compile_with("forks.c", &[archive.to_str().unwrap()]));
    run.arg("with_handlers_while_the_loader_is_locked").options("trace").hooks("no_find_object").run().assert_clean();
}

#[test]
fn fork_does_not_deadlock_with_a_thread_that_registers_handlers() {
    if !qemu_lacks("a fork that is safe beside busy threads") {
        for run in however_linked("while_handlers_are_registered") {
            run.run().assert_clean();
        }
    }
}

#[test]
fn the_earliest_handler_may_wait_for_a_thread_that_allocates() {
    if !qemu_lacks("a fork that is safe beside busy threads") {
        for run in however_linked("early_handler_waits_for_a_thread") {
            run.run().assert_clean();
        }
    }
}

/// It can fail only from glibc 2.41 on.
#[test]
fn fork_does_not_deadlock_beside_popen() {
    if !qemu_lacks("a fork that is safe beside busy threads") {
        for run in however_linked("beside_popen") {
            run.run().assert_clean();
        }
    }
}

#[test]
fn a_list_of_handlers_that_fork_may_be_reading_is_not_freed() {
    let outcome = program("forks.c many_handlers").run();
    assert!((5..20).contains(&outcome.assert_clean().value("kept")), "{outcome}");
}

/// Two processes draw the same 16 blocks, at 7 bits each, once in 2^100.
#[test]
fn parent_and_children_get_different_random_streams() {
    for size in [16, 5000, 100_000] {
        for profile in RANDOM_PROFILES {
            for warm in [0, 1] {
                program(&format!("forks.c streams_differ {size} {warm}")).options(profile).run().assert_clean();
            }
        }
    }
}
