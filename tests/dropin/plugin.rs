//! A Rust `cdylib` that has `S2Alloc` and large thread-locals, in a host that loads and unloads it.

use std::path::PathBuf;
use std::sync::LazyLock;

use crate::common::{self, FULL_PROFILES, Run, qemu_lacks};

static PLUGIN: LazyLock<PathBuf> = LazyLock::new(|| {
    let source = common::root().join("tests/c/plugin.rs");
    let targets = format!("[lib]\npath = {source:?}\ncrate-type = ['cdylib']\n");
    common::build_dependent("plugin", &targets, "dev").join("libplugin.so")
});

fn host(case: &str) -> Run {
    Run::plain(common::compile("plugin_host.c")).arg(case).env("PLUGIN", &*PLUGIN)
}

#[test]
fn a_rust_library_survives_dlclose_before_its_threads_end() {
    for profile in FULL_PROFILES {
        host("threads_outlive").options(profile).run().assert_clean();
    }
}

#[test]
fn reloading_leaves_nothing_behind() {
    if qemu_lacks("figures for the guest's memory") {
        return;
    }
    for options in ["default", "strict", "contexts=on", "sweep=on"] {
        host("reloads").options(options).run().assert_clean();
    }
}

#[test]
fn live_blocks_outlast_the_plugin_and_keep_only_their_pages() {
    if !qemu_lacks("figures for the guest's memory") {
        host("blocks_outlive").run().assert_clean();
    }
}

#[test]
fn the_heap_goes_at_dlclose_and_not_at_exit_and_later_calls_work() {
    for (case, said) in [("late_calls_at_exit", "has_heap=1"), ("late_calls_in_dlclose", "has_heap=0")] {
        for options in ["default", "trace=on", "sweep=on"] {
            let outcome = host(case).options(options).run();
            outcome.assert_clean();
            assert!(outcome.stdout.contains(said), "{outcome}");
        }
    }
}

#[test]
fn dlclose_waits_for_a_fork_in_another_thread() {
    if !qemu_lacks("a fork that is safe beside busy threads") {
        host("closed_during_a_fork").run().assert_clean();
    }
}
