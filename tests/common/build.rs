//! Builds the C library and the programs of `tests/c` for the target under test.
//!
//! Any number of threads and test binaries may ask at once: a finished file is never seen half
//! written.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Mutex, OnceLock, PoisonError};
use std::{env, fs};

/// The root of the workspace.
pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .ancestors()
        .find(|dir| dir.join("ffi/Cargo.toml").exists())
        .expect("the tests run inside the workspace")
}

/// The target triple of this test binary.
pub fn triple() -> String {
    let libc = if cfg!(target_env = "musl") { "musl" } else { "gnu" };
    format!("{}-unknown-linux-{libc}", env::consts::ARCH)
}

fn target_setting(name: &str) -> Option<String> {
    let triple = triple().to_uppercase().replace('-', "_");
    env::var(format!("CARGO_TARGET_{triple}_{name}")).ok()
}

/// The words of the command that runs the target's programs; none where they run natively.
pub fn runner() -> Vec<String> {
    let runner = target_setting("RUNNER").unwrap_or_default();
    runner.split_whitespace().map(String::from).collect()
}

/// Whether the target's programs run under qemu-user.
pub fn emulated() -> bool {
    runner().iter().any(|word| word.contains("qemu"))
}

/// A directory for the tests' own files, under Cargo's target directory.
pub fn scratch(name: &str) -> PathBuf {
    let dir = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    fs::create_dir_all(&dir).expect("the scratch directory can be made");
    dir
}

/// Runs a build tool, and fails the test with its messages if it fails.
pub fn run_tool(command: &mut Command) {
    let output = command.output().unwrap_or_else(|error| panic!("cannot start {command:?}: {error}"));
    let messages = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{command:?} failed:\n{messages}");
}

/// The Cargo profile in which the library is built: `checked`, unless `S2ALLOC_TEST_PROFILE` names another.
fn profile() -> String {
    env::var("S2ALLOC_TEST_PROFILE").unwrap_or("checked".into())
}

/// Whether the library under test is built as users build it: with fat LTO, and no assertions.
pub fn is_release() -> bool {
    profile() == "release"
}

/// Runs `cargo build` for the target under test, and gives the folder of what it built.
fn cargo_build(package: &Path, profile: &str, target_dir: &Path, arguments: &[&str]) -> PathBuf {
    run_tool(
        Command::new(env!("CARGO"))
            .current_dir(package)
            .args(["build", "--quiet", "--profile", profile, "--target", &triple()])
            .args(arguments)
            .arg("--target-dir")
            .arg(target_dir),
    );
    target_dir.join(triple()).join(if profile == "dev" { "debug" } else { profile })
}

/// Each variant has a target directory of its own: the cargo that runs us may have locked its own.
fn build_library(variant: &str, features: &str) -> PathBuf {
    let arguments = ["-p", "s2alloc-ffi", "--features", features];
    cargo_build(root(), &profile(), &scratch(variant), &arguments).join("libs2alloc.so")
}

/// `libs2alloc.so`, with `libs2alloc.a` beside it. `S2ALLOC_TEST_LIBRARY` may name one that is built already.
pub fn library() -> &'static Path {
    static PATH: OnceLock<PathBuf> = OnceLock::new();
    PATH.get_or_init(|| env::var_os("S2ALLOC_TEST_LIBRARY").map_or_else(|| build_library("library", ""), PathBuf::from))
}

/// The library with the `test-hooks` feature, which obeys `S2ALLOC_TEST`. `S2ALLOC_TEST_HOOKED_LIBRARY` may name one.
pub fn hooked_library() -> &'static Path {
    static PATH: OnceLock<PathBuf> = OnceLock::new();
    let build = || build_library("hooked-library", "test-hooks");
    PATH.get_or_init(|| env::var_os("S2ALLOC_TEST_HOOKED_LIBRARY").map_or_else(build, PathBuf::from))
}

/// Builds a user's package that depends on the crate, and gives the folder of what it built.
///
/// `targets` is the part of its manifest that says what to build. All such packages share one target directory, so
/// that the crate is compiled once for each profile.
pub fn build_dependent(name: &str, targets: &str, profile: &str) -> PathBuf {
    let package = scratch(&format!("dependents/{name}-{profile}"));
    let manifest = format!(
        "[workspace]\n\
         [package]\nname = '{name}'\nedition = '2024'\n\
         [dependencies]\nlibc = {{ version = '0.2', default-features = false }}\ns2alloc = {{ path = {:?} }}\n\
         [profile.release]\ndebug = true\n\
         {targets}",
        root(),
    );
    fs::write(package.join("Cargo.toml"), manifest).expect("the manifest can be written");
    fs::copy(root().join("Cargo.lock"), package.join("Cargo.lock")).expect("the lock file can be copied");
    cargo_build(&package, profile, &scratch("dependents/target"), &["--offline"])
}

fn compiler(source: &Path) -> Command {
    let linker = target_setting("LINKER").filter(|_| !runner().is_empty());
    let (name, standard) = if source.extension().is_some_and(|suffix| suffix == "cc") {
        let cross = linker.map(|gcc| gcc.replace("gcc", "g++"));
        let name = cross.or_else(|| env::var("CXX").ok());
        (name.unwrap_or("c++".into()), "-std=gnu++17")
    } else {
        let name = linker.or_else(|| env::var("S2ALLOC_TEST_CC").or(env::var("CC")).ok());
        (name.unwrap_or("cc".into()), "-std=gnu11")
    };
    let mut command = Command::new(name);
    // Without builtins, the compiler cannot drop or fold the calls under test.
    command.args([standard, "-O1", "-g", "-fno-builtin", "-pthread"]);
    command.args(["-D_GNU_SOURCE", "-U_FORTIFY_SOURCE"]);
    command.args(["-Wall", "-Wextra", "-Werror"]);
    command.arg("-I").arg(root().join("ffi/include"));
    command.arg("-I").arg(root().join("tests/c"));
    command
}

/// Compiles `tests/c/<file>`, as C++ if it ends in `.cc`, once for this test binary.
pub fn compile(file: &str) -> PathBuf {
    compile_with(file, &[])
}

/// Like [`compile`], with more arguments after the source, such as `-shared` or a library.
///
/// `file` may also be an absolute path.
pub fn compile_with(file: &str, flags: &[&str]) -> PathBuf {
    static BUILT: Mutex<BTreeMap<u64, PathBuf>> = Mutex::new(BTreeMap::new());

    let source = root().join("tests/c").join(file);
    let mut hasher = DefaultHasher::new();
    (triple(), &source, flags, env::var_os("S2ALLOC_TEST_CC")).hash(&mut hasher);
    let key = hasher.finish();

    let mut built = BUILT.lock().unwrap_or_else(PoisonError::into_inner);
    let program = built.entry(key).or_insert_with(|| {
        let stem = source.file_stem().expect("the source is a file").display();
        let program = scratch("c").join(format!("{stem}-{key:016x}"));
        let draft = program.with_extension(std::process::id().to_string());
        let mut command = compiler(&source);
        command.arg(&source).arg("-o").arg(&draft);
        run_tool(command.args(flags).arg("-ldl"));
        fs::rename(draft, &program).expect("the program can be moved into place");
        program
    });
    program.clone()
}
