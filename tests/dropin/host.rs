//! The allocator leaves its host no weaker, and serves it by every name.

use crate::common::{self, Run, compile, qemu_lacks};
use crate::{passes, program};

/// These detour libc's functions of every kind.
const DETOURING: &str = "strict,on_error=log,crashes";

#[test]
fn the_pointers_that_detours_go_through_are_read_only() {
    let plain = Run::plain(compile("host_safety.c")).arg("distances").run();
    let distances = ["popen", "prctl", "strcat"].map(|name| plain.value(name).to_string());
    program("host_safety.c detours_are_read_only").args(distances).options(DETOURING).run().assert_clean();
}

/// With this flag a file's symbols are in its segment of code, as they are on AArch64. `mismatch` changes those of each
/// library that has C++'s operators.
#[test]
fn no_page_is_made_writable_and_executable() {
    if !qemu_lacks("seccomp") {
        let flags = ["-shared", "-fPIC", "-fuse-ld=bfd", "-Wl,-z,noseparate-code"];
        let run = program("filtered.c write_and_execute").args([compile("contract.c")]).arg("empty_blocks_are_unique");
        let library = common::compile_with("many_symbols.c", &flags);
        run.env("LATER_PRELOAD", library).options(&format!("{DETOURING},mismatch")).run().assert_clean();
    }
}

#[test]
fn libcs_handle_leads_to_the_whole_family() {
    passes("host_safety.c libcs_handle_has_the_whole_family");
}

#[test]
fn jemallocs_own_functions_share_the_heap() {
    passes("host_safety.c jemallocs_functions_share_the_heap");
}

#[test]
fn free_sized_follows_the_free_that_the_process_has() {
    Run::preloaded(compile("own_free.c")).run().assert_clean();
}

#[test]
fn every_setter_of_handlers_leaves_ours_in_front_and_hidden() {
    for setter in 0..6 {
        let outcome = program("host_safety.c set_handler").arg(setter).options("strict").run();
        assert_eq!(outcome.assert_signal(libc::SIGSEGV).reports().len(), 1, "{outcome}");
    }
}

#[test]
fn default_installs_no_handler() {
    if !qemu_lacks("signal handlers of the guest's own") {
        for (options, caught) in [("fast", 0), ("default", 0), ("on_error=log", 1)] {
            assert_eq!(program("host_safety.c default_has_no_handler").options(options).run().value("caught"), caught);
        }
    }
}

#[test]
fn a_fault_that_is_the_programs_own_takes_no_system_call() {
    if !qemu_lacks("seccomp") {
        for options in ["strict", "on_error=log"] {
            program("filtered.c own_fault").options(options).run().assert_clean();
        }
    }
}

#[test]
fn a_key_that_is_made_without_getrandom_is_mentioned() {
    if !qemu_lacks("seccomp") {
        let run = program("filtered.c without_getrandom").args([compile("contract.c")]);
        let outcome = run.arg("empty_blocks_are_unique").run();
        assert!(outcome.status.success() && outcome.stderr.lines().count() == 1, "{outcome}");
        assert!(outcome.stderr.contains("getrandom failed"), "{outcome}");
    }
}

#[test]
fn copies_that_cannot_be_checked_are_not_listed_as_checked() {
    let archive = common::library().with_extension("a");
    let run =
        Run::plain(common::compile_with("contract.c", &[archive.to_str().unwrap()])).arg("empty_blocks_are_unique");
    let listed = run.clone().options("strict,stats").run();
    assert!(listed.stderr.contains("copies=off") && !listed.stderr.contains("is off"), "{listed}");
    let asked = run.options("copies=exact").run();
    assert!(asked.stderr.starts_with("s2alloc: copies is off: it needs the shared library"), "{asked}");
}
