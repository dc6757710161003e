//! Hands `cargo bench` over to the package in `benches/criterion`.
//!
//! That package is a workspace of its own, so that `cargo test` and cross builds never compile
//! criterion or mimalloc.

use std::env;
use std::path::Path;
use std::process::{Command, ExitCode};

fn main() -> ExitCode {
    // `cargo test --all-targets` runs benchmarks too, but without this flag.
    if !env::args().any(|argument| argument == "--bench") {
        return ExitCode::SUCCESS;
    }
    let package = Path::new(env!("CARGO_MANIFEST_DIR")).join("../criterion");
    let target = Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name("timings");
    let status = Command::new(env!("CARGO"))
        .args(["bench", "--bench", "allocators", "--"])
        .args(env::args().skip(1).filter(|argument| argument != "--bench"))
        .current_dir(package)
        .env("CARGO_TARGET_DIR", target)
        .status()
        .expect("cargo should start");
    if status.success() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
