//! What a Rust service gets: readable reports, and the example's endpoints.
#![cfg(target_env = "gnu")]

mod common;

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::{env, fs, thread};

use common::Run;

const SYMBOLS: &str = "[features]\ndefault = ['s2alloc/symbols']\n";
const NOBODY: u32 = 65534;

fn build(name: &str, source: &str, features: &str, profile: &str) -> PathBuf {
    let targets = format!("[[bin]]\nname = '{name}'\npath = {:?}\n{features}", common::root().join(source));
    common::build_dependent(name, &targets, profile).join(name)
}

#[test]
fn one_bug_has_one_signature_whichever_path_notices_it() {
    for profile in ["dev", "release"] {
        let program = build("one-bug", "tests/c/one_bug.rs", "", profile);
        for (call, options) in
            [("free", ""), ("realloc", ""), ("free", "strict,sample=0"), ("free", "trace"), ("realloc", "trace")]
        {
            let outcome = Run::plain(&program).arg(call).options(&format!("on_error=log,{options}")).run();
            let signatures: BTreeSet<_> =
                outcome.stderr.lines().filter(|line| line.starts_with("  signature: ")).collect();
            assert_eq!(signatures.len(), 1, "{outcome}");
        }
    }
}

/// Rust's runtime gives a handler 8 KiB of stack, and an unoptimised build takes much of that.
#[test]
fn a_bad_access_is_counted_in_a_debug_build() {
    let outcome =
        Run::plain(build("one-read", "tests/c/one_bug.rs", "", "dev")).arg("read").options("on_error=log").run();
    assert_eq!((outcome.value("bad_accesses"), outcome.value("faults")), (1, 1), "{outcome}");
}

#[test]
#[ignore = "builds the feature `symbols`"]
fn with_rust_backtrace_a_report_is_followed_by_its_lines_with_std_folded() {
    let program = build("one-bug-lines", "tests/c/one_bug.rs", SYMBOLS, "dev");
    let stderr =
        |value| Run::plain(&program).env("RUST_BACKTRACE", value).run().assert_signal(libc::SIGABRT).stderr.clone();
    let (off, folded, full) = (stderr("0"), stderr("1"), stderr("full"));
    for words in ["thread 'tests::a_name_that_the_kernel_cuts'", "::bug at ", "one_bug.rs:22", " frames of std"] {
        assert!(folded.contains(words) && !off.contains(words), "{folded}");
    }
    assert!(!full.contains(" frames of std") && !full.contains("s2alloc::"), "{full}");
}

struct Service(Child, PathBuf);

impl Drop for Service {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait(), fs::remove_file(&self.1));
    }
}

fn get(address: &str, path: &str) -> String {
    let (mut stream, mut answer) = (TcpStream::connect(address).unwrap(), Vec::new());
    stream.write_all(format!("GET {path} HTTP/1.1\r\n\r\n").as_bytes()).unwrap();
    stream.read_to_end(&mut answer).unwrap();
    String::from_utf8_lossy(&answer).into()
}

/// The leak is 8 MiB, with a sample in each 64 KiB: it has none once in 10^55 runs.
#[test]
#[ignore = "builds the feature `symbols`, and needs Go"]
fn the_example_service_names_its_leak_and_counts_its_overflow() {
    // Another user may not be able to reach the build folder.
    let program = env::temp_dir().join(format!("s2alloc-service-{}", std::process::id()));
    common::run_tool(
        Command::new("install").arg(build("service", "examples/service.rs", SYMBOLS, "dev")).arg(&program),
    );
    let mut command = Run::plain(&program).env("RUST_BACKTRACE", "0").command();
    // SAFETY: it has no preconditions.
    if unsafe { libc::geteuid() } == 0 {
        command.uid(NOBODY).gid(NOBODY);
    }
    let mut service = Service(command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap(), program);
    let mut lines = BufReader::new(service.0.stdout.take().unwrap()).lines().map(Result::unwrap);
    let address = &lines.next().unwrap();
    let load = || {
        thread::scope(|scope| (0..4).for_each(|_| _ = scope.spawn(|| (0..512).for_each(|_| _ = get(address, "/work")))))
    };

    load();
    assert!(get(address, "/debug/pprof/heap").contains(" 404 "));
    assert!(get(address, "/profile/start").contains(" 200 "));
    load();
    let mut pprof = Command::new("go");
    pprof.args(["tool", "pprof", "-traces", "-lines", &format!("http://{address}/debug/pprof/heap")]);
    let traces =
        String::from_utf8(pprof.env("PPROF_TMPDIR", common::scratch("pprof")).output().unwrap().stdout).unwrap();
    let source = fs::read_to_string(common::root().join("examples/service.rs")).unwrap();
    let line = source.lines().position(|line| line.contains("Nothing ever takes it out")).unwrap() + 1;
    assert!(traces.contains(&format!("examples/service.rs:{line}\n")), "{traces}");

    assert!(get(address, "/metrics").contains("s2alloc_faults_total 0\n"));
    get(address, "/overflow");
    assert!(lines.next().unwrap().starts_with("hook: overflow"));
    assert!(get(address, "/metrics").contains("s2alloc_faults_total 1\n"));
}
