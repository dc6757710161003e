//! `s2alloc run`: what the program gets, what is refused, and what is warned of.

#[path = "../../tests/common/mod.rs"]
mod common;

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use common::{Outcome, Run, library};

const COMMAND: &str = env!("CARGO_BIN_EXE_s2alloc");

fn run() -> Run {
    Run::plain(COMMAND).env("S2ALLOC_LIBRARY", library()).arg("run")
}

fn compile(file: &str, flags: &[&str]) -> PathBuf {
    common::compile_with(&format!("{}/tests/c/{file}", env!("CARGO_MANIFEST_DIR")), flags)
}

fn empty_folder(name: &str) -> PathBuf {
    fs::remove_dir_all(common::scratch(&format!("cli-run/{name}"))).unwrap();
    common::scratch(&format!("cli-run/{name}")).canonicalize().unwrap()
}

/// Copies in a child: a descriptor open for writing here could leak into another test's, and block `exec`.
fn install(from: impl AsRef<Path>, to: &Path, mode: u32) {
    fs::create_dir_all(to.parent().unwrap()).unwrap();
    assert!(Command::new("cp").arg(from.as_ref()).arg(to).status().unwrap().success());
    fs::set_permissions(to, fs::Permissions::from_mode(mode)).unwrap();
}

fn executable(path: PathBuf, contents: impl AsRef<[u8]>) -> PathBuf {
    let draft = path.with_extension("draft");
    fs::write(&draft, contents).unwrap();
    install(draft, &path, 0o755);
    path
}

#[track_caller]
fn assert_fails(outcome: &Outcome, status: i32, message: &str) {
    assert!(outcome.status.code() == Some(status) && outcome.stderr.contains(message), "{message}\n{outcome}");
    assert!(outcome.stdout.is_empty(), "the program ran\n{outcome}");
}

#[test]
fn the_program_and_its_children_run_on_s2alloc() {
    let program = compile("overflow.c", &[]);
    run().arg("--").args([&program]).run().assert_clean();
    run().args([&program]).arg("overflow").run().assert_report("overflow");
    let child = run().args(["sh", "-c", r#"cd / && "$0" overflow; exit 0"#]).args([&program]).run();
    assert_eq!(child.reports().len(), 1, "{child}");
}

#[test]
fn the_program_takes_over_the_process_with_its_arguments_and_status() {
    let script = ["sh", "-c", r#"echo $$ "$@"; exit 7"#, "sh", "-o", "--help", "--", "a  b"];
    let child = run().args(script).command().stdout(Stdio::piped()).spawn().unwrap();
    let expected = format!("{} -o --help -- a  b\n", child.id());
    let output = child.wait_with_output().unwrap();
    assert_eq!((String::from_utf8(output.stdout).unwrap(), output.status.code()), (expected, Some(7)));
}

#[test]
fn other_preloads_are_kept_behind_one_s2alloc() {
    let other = compile("defines.c", &["-DNAME=unrelated", "-shared", "-fPIC"]);
    let (ours, other) = (library().display(), other.display());
    for inherited in [format!("{other}"), format!(" {ours} {other}:"), format!("{other}::{ours}")] {
        let outcome = run().env("LD_PRELOAD", inherited).args(["printenv", "LD_PRELOAD"]).run();
        assert_eq!(outcome.assert_clean().stdout, format!("{ours}:{other}\n"));
    }
}

#[test]
fn the_command_line_follows_the_inherited_options() {
    let cases: [(&str, &[&str], &str); 4] = [
        ("entropy=3", &[], "entropy=3"),
        ("", &["--profile", "strict"], "strict"),
        ("", &["-o", "entropy=3", "--option=Window = 4 KiB"], "entropy=3,Window = 4 KiB"),
        ("fast,entropy=3", &["-o", "entropy=5", "-p", "STRICT"], "fast,entropy=3,STRICT,entropy=5"),
    ];
    for (inherited, arguments, expected) in cases {
        let outcome = run().options(inherited).args(arguments).args(["--", "printenv", "S2ALLOC_OPTIONS"]).run();
        assert_eq!(outcome.assert_clean().stdout.trim_end(), expected);
    }
}

#[test]
fn a_bad_option_is_refused_with_the_nearest_good_one() {
    let cases: [(&str, &[&str], &str); 6] = [
        ("", &["-o", "entrpy=4"], "did you mean `entropy`?"),
        ("", &["-o", "entropy=99"], "did you mean `entropy=12`?"),
        ("", &["-o", "trace,on_error=lg"], "did you mean `on_error=log`?"),
        ("", &["--profile", "strcit"], "similar value exists: 'strict'"),
        ("quarantin=1m", &[], "S2ALLOC_OPTIONS: unknown option `quarantin`; did you mean `quarantine`?"),
        ("log='open", &["-o", "entropy=4"], "a quote is left open"),
    ];
    for (inherited, arguments, message) in cases {
        assert_fails(&run().options(inherited).args(arguments).args(["--", "echo", "ran"]).run(), 2, message);
    }
}

#[test]
fn what_cannot_be_started_has_the_statuses_of_env() {
    assert_fails(&run().arg("s2alloc-no-such-program").run(), 127, "cannot run s2alloc-no-such-program");
    assert_fails(&run().arg("/").run(), 126, "cannot run /");
    assert_fails(&run().env("S2ALLOC_LIBRARY", "/no/such.so").arg("echo").run(), 125, "names no file");
    let unusable = empty_folder("a:b").join("libs2alloc.so");
    install(library(), &unusable, 0o755);
    assert_fails(&run().env("S2ALLOC_LIBRARY", unusable).arg("echo").run(), 125, "LD_PRELOAD cannot hold");
}

#[test]
fn the_library_is_found_in_the_build_tree_and_after_installation() {
    let multiarch = format!("lib/{}-linux-gnu/libs2alloc.so.0", std::env::consts::ARCH);
    let layouts = [
        ("release/s2alloc", "release/libs2alloc.so"),
        ("with space/s2alloc", "with space/libs2alloc.so"),
        ("bin/s2alloc", "lib/libs2alloc.so.0"),
        ("bin/s2alloc", "lib64/libs2alloc.so.0"),
        ("bin/s2alloc", &multiarch),
    ];
    for (command, expected) in layouts {
        let prefix = empty_folder("layout");
        install(COMMAND, &prefix.join(command), 0o755);
        install(library(), &prefix.join(expected), 0o755);
        symlink(command, prefix.join("link")).unwrap();
        let maps = Run::plain(prefix.join("link")).env("S2ALLOC_LIBRARY", "").args(["run", "cat", "/proc/self/maps"]);
        let maps = maps.run();
        assert!(maps.assert_clean().stdout.contains(prefix.join(expected).to_str().unwrap()), "{maps}");
    }
}

#[test]
fn a_program_that_s2alloc_may_not_serve_runs_with_a_warning() {
    let folder = empty_folder("warnings");
    let with_mode = |name: &str, mode| {
        install(compile("overflow.c", &[]), &folder.join(name), mode);
        folder.join(name)
    };
    let fixed = compile("overflow.c", &["-static"]);
    install(&fixed, &folder.join("in-path"), 0o755);
    let tcmalloc = compile("defines.c", &["-DNAME=tc_free", "-shared", "-fPIC", "-Wl,-soname,libtcmalloc.so.4"]);
    install(&tcmalloc, &folder.join("libtcmalloc.so.4"), 0o755);

    let cases = [
        (fixed.clone(), "is statically linked"),
        (compile("overflow.c", &["-fPIE", "-static-pie"]), "is statically linked"),
        ("in-path".into(), "in-path is statically linked"),
        (executable(folder.join("script"), format!("#! {} \n", folder.join("in-path").display())), "is statically"),
        (executable(folder.join("by-env"), "#!/usr/bin/env -S A=b in-path\n"), "in-path is statically linked"),
        (with_mode("setuid", 0o4700), "is setuid"),
        (with_mode("setgid", 0o2710), "is setgid"),
        (compile("defines.c", &["-DNAME=malloc", "-s"]), "its own allocator (it defines malloc)"),
        (compile("defines.c", &["-DNAME=_rjem_malloc"]), "its own allocator (jemalloc)"),
        (compile("overflow.c", &["-Wl,--no-as-needed", tcmalloc.to_str().unwrap()]), "allocator (libtcmalloc.so.4)"),
    ];
    for (program, warning) in cases {
        let path = format!("{}:/usr/bin:/bin", folder.display());
        let outcome = run().env("PATH", path).env("LD_LIBRARY_PATH", &folder).args([&program]).run();
        let warned = outcome.stderr.starts_with("s2alloc: warning: ") && outcome.stderr.contains(warning);
        assert!(warned && outcome.stderr.lines().count() == 1, "{warning}\n{outcome}");
        // Only the scripts' interpreter gets an argument, and nothing there sees its overflow.
        assert!(outcome.status.success(), "{outcome}");
    }
}

#[test]
fn a_program_that_s2alloc_serves_gets_no_warning() {
    let folder = empty_folder("quiet");
    let archive = library().with_extension("a");
    let programs = [
        compile("overflow.c", &["-no-pie"]),
        compile("overflow.c", &[archive.to_str().unwrap()]),
        executable(folder.join("script"), "#!/bin/sh\n"),
        executable(folder.join("by-env"), "#!/usr/bin/env sh\n"),
    ];
    for program in programs {
        run().args([program]).run().assert_clean();
    }
}

#[test]
fn the_program_inherits_what_the_command_did() {
    let show = r#"grep -E '^Sig(Ign|Blk)' /proc/self/status /proc/self/fdinfo/0"#;
    for prelude in ["", "--ignore-signal=PIPE,CHLD,HUP --block-signal=USR1,TERM"] {
        let shown = |wrapper: &str| {
            let line = format!("exec env {prelude} {wrapper} {show} <&-");
            let outcome = Run::plain("sh").env("S2ALLOC_LIBRARY", library()).args(["-c", &line, COMMAND]).run();
            (outcome.stdout, outcome.stderr)
        };
        let alone = shown("");
        assert!(alone.0.contains("SigIgn"), "{alone:?}");
        assert_eq!([shown(r#""$0" run --"#), shown(r#""$0" check --"#)], [alone.clone(), alone]);
    }
}

#[test]
fn a_comment_in_the_environment_does_not_swallow_the_command_line() {
    let run = run().options("fast # for now").args(["-o", "on_error=log"]).args([compile("overflow.c", &[])]);
    let outcome = run.arg("overflow").run();
    assert!(outcome.status.success() && outcome.reports().len() == 1, "{outcome}");
}

#[test]
#[ignore = "needs a mount namespace"]
fn the_library_is_found_without_proc() {
    let prefix = empty_folder("without-proc");
    install(COMMAND, &prefix.join("bin/s2alloc"), 0o755);
    install(library(), &prefix.join("lib/libs2alloc.so.0"), 0o755);
    let script = r#"mount -t tmpfs none /proc && PATH=$0:$PATH s2alloc run -- printenv LD_PRELOAD"#;
    let outcome = Run::plain("unshare").args(["-rm", "sh", "-c", script]).args([prefix.join("bin")]).run();
    assert!(outcome.assert_clean().stdout.starts_with(prefix.to_str().unwrap()), "{outcome}");
}
