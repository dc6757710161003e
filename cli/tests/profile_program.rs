//! `s2alloc profile -- PROGRAM`, flame graphs, and the profile that a process writes of itself.
#![cfg(target_env = "gnu")]

#[path = "../../tests/common/mod.rs"]
mod common;
mod live;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use common::{Outcome, Run, library, run_tool};
use live::{Subject, UNREAD, compile, lacks, s2alloc, source};
use s2alloc_symbols::Symbols;
use s2alloc_symbols::profile::Ledger;

fn program() -> PathBuf {
    compile("phases.c", &["-O0", "-pthread", "-ldl", "-Wl,--build-id"])
}

fn profiled(flags: &[&str], program: &Path, arguments: &[&str]) -> Outcome {
    s2alloc("profile").env("S2ALLOC_LIBRARY", library()).args(flags).arg("--").args([program]).args(arguments).run()
}

/// The first stack under a heading: its figures, and its innermost frame.
fn leader<'a>(outcome: &'a Outcome, heading: &str) -> [&'a str; 2] {
    let mut lines = outcome.stdout.lines().skip_while(|line| !line.starts_with(heading)).skip(2);
    [(); 2].map(|()| lines.next().unwrap_or_else(|| panic!("{outcome}")))
}

#[test]
fn a_program_that_ends_has_its_peak_its_leak_and_its_churn_named() {
    let outcome = profiled(&[], &program(), &["run"]);
    assert_eq!(outcome.status.code(), Some(3), "{outcome}");
    for (heading, figures, function) in [
        ("== Live at the peak", "30.0 MiB in 1 block", "spike"),
        ("== Still live at the end", "1.0 MiB in 1 block", "parse"),
        ("== Allocated in all", "30.0 MiB in 1 block", "spike"),
        ("== Freed within", "", "churn"),
    ] {
        let [first, frame] = leader(&outcome, heading);
        assert!(first.starts_with(figures) && frame.starts_with(&format!("    #0 {function} at ")), "{outcome}");
    }
    for words in ["70 bytes in 7 blocks", "in 1000 blocks", "load_index at ", "fill_cache at "] {
        assert!(outcome.stdout.contains(words), "{outcome}");
    }
}

#[test]
fn a_forked_child_does_not_count_its_parents_blocks_again() {
    let outcome = profiled(&["--measure", "live"], &program(), &["fork"]);
    assert!(
        outcome.stdout.contains("== Still live at the end: 2.0 MiB") && !outcome.stdout.contains("peak"),
        "{outcome}"
    );
}

#[test]
fn a_stopped_program_leaves_a_profile_and_a_killed_one_an_error() {
    let outcome = profiled(&[], &program(), &["signal", "15"]);
    assert!(outcome.status.code() == Some(128 + 15) && outcome.stdout.contains("spike"), "{outcome}");
    let outcome = profiled(&[], &program(), &["signal", "9"]);
    assert!(outcome.status.code() == Some(UNREAD) && outcome.stderr.contains("left no profile"), "{outcome}");
}

#[test]
fn a_flame_graph_is_drawn_for_a_program_and_for_a_process() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("flames.svg");
    profiled(&["--flamegraph", file.to_str().unwrap()], &program(), &["run", "<script>&"]);
    let svg = fs::read_to_string(file).unwrap();
    assert!(svg.contains("<title>spike (") && svg.contains("&lt;script&gt;&amp;") && !svg.contains("churn"), "{svg}");

    let subject = Subject::start(Run::preloaded(compile("profile.c", &[])).arg("leaking").options("heap_profile=on"));
    let outcome = s2alloc("profile").args(["--flamegraph", "-"]).arg(subject.id()).run();
    assert!(outcome.assert_clean().stdout.contains("<title>leak ("), "{outcome}");
}

#[test]
fn sampling_is_switched_for_every_thread_and_a_process_writes_its_own_profile() {
    let file = tempfile::NamedTempFile::new().unwrap();
    for profile in ["fast", "default", "strict"] {
        Run::preloaded(program()).options(profile).arg("switched").args([file.path()]).run().assert_clean();
        let mut ledger = Ledger::default();
        ledger.add_bare(&fs::read(&file).unwrap()).unwrap();
        let [account] = &ledger.accounts[..] else { panic!("{} stacks in {profile}", ledger.accounts.len()) };
        // The thread learns of the change at its next refill.
        assert!((19_000..=20_000).contains(&account.figures.live.blocks()), "{}", account.figures.live.blocks());
        let (module, offset) = account.stack[1];
        let place = s2alloc_symbols::Place { module: ledger.modules[module].path.clone(), edition: None, offset };
        assert_eq!(Symbols::new(Vec::new()).frames(&place)[0].function.as_deref(), Some("during"));
    }
    if !lacks("go") {
        let output = Command::new("go").args(["tool", "pprof", "-top", "-lines"]).arg(file.path()).output().unwrap();
        let line = fs::read_to_string(source("phases.c"))
            .unwrap()
            .lines()
            .position(|line| line.contains("i < 20000"))
            .unwrap()
            + 1;
        assert!(String::from_utf8_lossy(&output.stdout).contains(&format!("phases.c:{line}")), "{output:?}");
    }
}

/// Moves a program's debug information into a file beside it.
fn split(folder: &Path) {
    run_tool(Command::new("objcopy").current_dir(folder).args(["--only-keep-debug", "main", "main.debug"]));
    run_tool(Command::new("objcopy").current_dir(folder).args([
        "--strip-all",
        "--add-gnu-debuglink=main.debug",
        "main",
    ]));
}

#[test]
#[ignore = "needs binutils' dwp"]
fn a_package_beside_a_stripped_program_names_its_inlined_functions() {
    let folder = tempfile::tempdir().unwrap();
    let script = r#"gcc -O1 -gdwarf-4 -gsplit-dwarf -D_GNU_SOURCE -I"$1" -c "$0" -o main.o && gcc main.o -o main && dwp -e main -o main.dwp && rm main.dwo"#;
    run_tool(
        Command::new("sh")
            .current_dir(&folder)
            .args(["-c", script])
            .args([source("profile.c"), common::root().join("tests/c")]),
    );
    split(folder.path());
    let subject = Subject::start(Run::preloaded(folder.path().join("main")).arg("leaking").options("heap_profile=on"));
    let outcome = s2alloc("profile").arg(subject.id()).run();
    assert!(outcome.stdout.contains("#0 inlined at "), "{outcome}");
}

#[test]
#[ignore = "needs user namespaces"]
fn a_debug_file_in_a_container_is_found_by_its_link() {
    let folder = tempfile::tempdir().unwrap();
    run_tool(Command::new("install").arg(compile("profile.c", &["-Wl,--build-id"])).arg(folder.path().join("main")));
    split(folder.path());
    let script = r#"cd "$0" && mkdir image && mount -t tmpfs none image && mv main* image && LD_PRELOAD=$1 exec "$0/image/main" leaking"#;
    let run = Run::plain("unshare").args(["-rm", "sh", "-c", script]).args([folder.path(), library()]);
    let subject = Subject::start(run.options("heap_profile=on"));
    let outcome = s2alloc("profile").arg(subject.id()).run();
    assert!(outcome.stdout.contains("profile.c:"), "{outcome}");
}
