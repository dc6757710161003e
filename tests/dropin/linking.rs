//! The ways in which a program, its plugins and its C++ runtime come to be bound to the library.

use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::Command;

use crate::common::{self, FULL_PROFILES, Run, compile, compile_with, qemu_lacks};

const PLUGIN: [&str; 3] = ["-DPLUGIN", "-shared", "-fPIC"];

/// Compiles `file` with `flags`, and links it with the shared library.
fn linked(file: &str, flags: &[&str]) -> PathBuf {
    let folder = common::scratch(&format!("linked-{}", common::library().display().to_string().replace('/', "-")));
    let _ = symlink(common::library(), folder.join("libs2alloc.so.0"));
    let path = format!("-Wl,--no-as-needed,-rpath,{}", folder.display());
    compile_with(file, &[flags, &[&path, common::library().to_str().unwrap()]].concat())
}

#[test]
fn a_plugin_that_binds_deeply_shares_the_heap() {
    let (plugin, archive) = (compile_with("deepbind.c", &PLUGIN), common::library().with_extension("a"));
    Run::preloaded(compile("deepbind.c")).args([&plugin]).run().assert_clean();
    for host in [linked("deepbind.c", &[]), compile_with("deepbind.c", &[archive.to_str().unwrap()])] {
        Run::plain(host).args([&plugin]).run().assert_clean();
    }
}

#[test]
fn where_that_is_refused_the_report_names_the_cause() {
    if !qemu_lacks("seccomp") {
        let (host, plugin) = (linked("deepbind.c", &[]), compile_with("deepbind.c", &PLUGIN));
        let outcome = Run::plain(compile("read_only_code.c")).args([host]).arg("malloc").args([plugin]).run();
        outcome.assert_report("invalid free");
        assert!(outcome.stderr.contains("RTLD_DEEPBIND"), "{outcome}");
    }
}

#[test]
fn options_apply_when_the_loader_is_the_command() {
    if !qemu_lacks("a loader at the guest's path") {
        let program = compile("misuse.c");
        let headers = Command::new("readelf").arg("--program-headers").arg(&program).output().unwrap().stdout;
        let headers = String::from_utf8(headers).unwrap();
        let loader = headers.split("interpreter: ").nth(1).unwrap().split(']').next().unwrap();
        let outcome = Run::preloaded(loader).args([program]).args(["double_free", "24"]).options("on_error=log").run();
        assert!(outcome.signal().is_none() && outcome.reports().len() == 1, "{outcome}");
    }
}

#[test]
#[ignore = "needs a C++ compiler"]
fn reallocarray_and_the_operators_follow_the_malloc_that_the_process_has() {
    for profile in FULL_PROFILES {
        Run::preloaded(compile("own_heap.cc")).options(profile).run().assert_clean();
        Run::plain(compile("host.c")).args([linked("own_heap.cc", &PLUGIN)]).options(profile).run().assert_clean();
    }
}

/// Such a program gives `malloc` an address of its own.
#[test]
#[ignore = "needs a C++ compiler"]
fn a_program_without_pie_is_not_taken_to_have_its_own_malloc() {
    let program = compile_with("operators.cc", &["-no-pie", "-fno-pic"]);
    Run::preloaded(program).arg("delete_with_wrong_size").options("strict").run().assert_report("wrong size");
}

#[test]
#[ignore = "needs a C++ compiler"]
fn a_failing_new_throws_wherever_the_runtime_lives() {
    for caught in ["-DCAUGHT=std::bad_alloc", "-DCAUGHT=std::exception"] {
        let in_plugin = |runtime| {
            Run::preloaded(compile("host.c"))
                .args([compile_with("throwing.cc", &[&PLUGIN[..], &[caught, runtime]].concat())])
        };
        let built_in = Run::plain(linked("throwing.cc", &[caught, "-static-libstdc++", "-Wl,--gc-sections"]));
        for run in [built_in, in_plugin("-static-libstdc++"), in_plugin("-lstdc++")] {
            run.run().assert_clean();
            if !qemu_lacks("RLIMIT_AS") {
                run.env("EXHAUST", "1").run().assert_clean();
            }
        }
        let hidden = linked("throwing.cc", &[caught, "-static-libstdc++", "-Wl,--exclude-libs,ALL"]);
        Run::plain(hidden).run().assert_clean();
    }
}
