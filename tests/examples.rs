//! The examples do what they say.

mod common;

use std::path::PathBuf;
use std::sync::LazyLock;

use common::Run;

/// The examples are built as a user's package, which spares compiling the workspace's dev-dependencies once more.
static BUILT: LazyLock<PathBuf> = LazyLock::new(|| {
    let mut targets = String::new();
    for name in ["c_library", "contexts", "object_ids", "quickstart"] {
        let source = common::root().join(format!("examples/{name}.rs"));
        targets += &format!("[[bin]]\nname = '{name}'\npath = {source:?}\n");
    }
    if !common::is_release() {
        return common::build_dependent("examples", &targets, "dev");
    }
    // The workspace's release profile, in which the examples' first lines tell a user to run them.
    targets += "[profile.lto]\ninherits = 'release'\ndebug = false\ncodegen-units = 1\nlto = 'fat'\npanic = 'abort'\n";
    common::build_dependent("examples", &targets, "lto")
});

fn example(name: &str) -> PathBuf {
    BUILT.join(name)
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
