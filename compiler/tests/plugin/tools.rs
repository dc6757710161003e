//! Builds the wrapper and the plugin as a user does, and programs with them.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;
use std::{env, fs};

use crate::common::{self, Outcome, Run};

fn aarch64_library() -> Option<String> {
    env::var("AARCH64_LIBRARY").ok()
}

/// Whether the programs' pointers carry IDs.
pub fn is_aarch64() -> bool {
    cfg!(target_arch = "aarch64") || aarch64_library().is_some()
}

fn target_folder() -> PathBuf {
    common::root().join(env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into()))
}

/// `make`, at the root.
pub fn make() -> Run {
    Run::plain("make").args(["-s", "-C"]).args([common::root()]).env("CARGO_TARGET_DIR", target_folder())
}

/// A file that `make compiler` builds.
pub fn built(name: &str) -> PathBuf {
    static BUILT: OnceLock<()> = OnceLock::new();
    BUILT.get_or_init(|| common::run_tool(&mut make().arg("compiler").command()));
    target_folder().join("release").join(name)
}

/// A new, empty folder.
pub fn folder(name: &str) -> PathBuf {
    let name = format!("compiler{}/{name}", if is_aarch64() { "-aarch64" } else { "" });
    fs::remove_dir_all(common::scratch(&name)).unwrap();
    common::scratch(&name)
}

pub fn source(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/c").join(name)
}

fn for_target(compiler: Run) -> Run {
    match aarch64_library() {
        Some(library) => compiler.arg("--target=aarch64-linux-gnu").env("S2ALLOC_LIBRARY", library),
        None => compiler.env("S2ALLOC_LIBRARY", ""),
    }
}

/// `s2alloc cc` or `s2alloc c++`.
pub fn wrapper(action: &str) -> Run {
    for_target(Run::plain(built("s2alloc")).arg(action))
}

pub fn clang() -> Run {
    for_target(Run::plain(env::var_os("S2ALLOC_CLANG").unwrap_or("clang-19".into())))
}

/// Runs a compiler, which may not even warn, and gives its output file.
#[track_caller]
pub fn output(compiler: Run, file: PathBuf) -> PathBuf {
    compiler.args(["-Wall", "-Wextra", "-Werror", "-o"]).args([&file]).run().assert_clean();
    file
}

/// Builds a program of `tests/c`, beside `plain.c`. `test` keeps it from those of other tests.
#[track_caller]
pub fn build(test: &str, file: &str, flags: &str) -> PathBuf {
    static PLAIN: OnceLock<PathBuf> = OnceLock::new();
    let plain = PLAIN.get_or_init(|| {
        output(clang().args(["-c", "-O1", "-fPIC"]).args([source("plain.c")]), folder("plain").join("plain.o"))
    });
    let compiler = wrapper(if file.ends_with(".cc") || flags.contains("-xc++") { "c++" } else { "cc" });
    // Release builds of clang check the IR only if asked.
    let compiler = compiler.args([plain]).args(["-g", "-pthread", "-fverify-intermediate-code"]);
    let program = folder(&format!("{test}-{file}{}", flags.replace(' ', ""))).join("program");
    output(compiler.args(flags.split(' ')).args([source(file)]), program)
}

pub fn run(program: &Path) -> Run {
    match aarch64_library() {
        Some(_) => Run::plain("qemu-aarch64")
            .args(["-cpu", "neoverse-n1", "-L", "/usr/aarch64-linux-gnu"])
            .args([program])
            .env("G_SLICE", "always-malloc"),
        None => Run::plain(program),
    }
}

/// Asserts that a program was stopped at a stale access, whose description starts with `access`.
#[track_caller]
pub fn assert_stale(outcome: &Outcome, access: &str) {
    outcome.assert_report("use after free");
    let is_described = outcome.stderr.contains(&format!(": {access}"));
    assert!(is_described && outcome.stderr.contains("noticed by the access itself"), "expected {access}\n{outcome}");
}

/// What a tool that has to succeed prints.
#[track_caller]
pub fn printed(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}\n{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).into()
}
