//! The examples do what they say, built as their first lines tell a user to build them.

mod common;

use std::path::PathBuf;
use std::process::Command;

use common::Run;

fn example(name: &str) -> PathBuf {
    let libc = if cfg!(target_env = "musl") { "musl" } else { "gnu" };
    let triple = format!("{}-unknown-linux-{libc}", std::env::consts::ARCH);
    // The library's target directory already holds the dependencies. Built together, they link side by side.
    let dir = common::scratch("library");
    let build = Command::new(env!("CARGO"))
        .current_dir(common::root())
        .args(["build", "--quiet", "--release", "-p", "s2alloc", "--examples", "--target", &triple])
        .arg("--target-dir")
        .arg(&dir)
        .output()
        .expect("cargo starts");
    assert!(build.status.success(), "{}", String::from_utf8_lossy(&build.stderr));
    dir.join(triple).join("release/examples").join(name)
}

#[test]
fn quickstart_does_its_work_and_shows_each_mistake_caught() {
    let quickstart = Run::plain(example("quickstart"));
    let kinds = ["overflow", "double free", "write after free"];
    for kind in kinds {
        assert_eq!(quickstart.clone().arg(kind).run().assert_report(kind).size, Some(24));
    }
    // Under qemu-user it cannot start its own children.
    if !common::emulated() {
        let outcome = quickstart.run();
        outcome.assert_clean();
        // The multisets of one to six digits, less the five that are two or more zeros.
        assert!(outcome.stdout.contains("8002 groups of anagrams, the largest of 720"), "{outcome}");
        let shown = outcome.stdout.lines().filter_map(|line| common::Report::parse(line.trim()));
        assert_eq!(shown.map(|report| report.kind).collect::<Vec<_>>(), kinds);
    }
}

#[test]
fn routing_puts_blocks_that_libc_allocates_on_s2alloc() {
    let program = Run::plain(example("c_library"));
    assert_eq!(program.run().assert_clean().stdout, "C holds \"hello\" in a block of 6 bytes\n");
    assert_eq!(program.arg("overflow").run().assert_report("overflow").size, Some(6));
}

#[test]
fn a_stale_pointer_reads_a_secret_only_outside_a_named_context() {
    let program = Run::plain(example("contexts"));
    assert_eq!(program.run().assert_clean().stdout, "the stale pointer read a secret\n");
    assert_eq!(program.arg("named").run().assert_clean().stdout, "the stale pointer met none of 100000 secrets\n");
}

#[test]
fn a_stale_pointer_reads_a_secret_only_if_it_is_not_checked() {
    let program = Run::plain(example("object_ids"));
    assert_eq!(program.run().assert_clean().stdout, "the stale pointer read \"hunter2\"\n");
    let checked = program.arg("checked").run();
    checked.assert_report("stale pointer");
    assert_eq!(checked.stdout, "");
}
