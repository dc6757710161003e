//! Finds the commit that `--version` gives. A build from outside a checkout may name it in `S2ALLOC_COMMIT`.

use std::env;
use std::path::Path;
use std::process::Command;

fn git(arguments: &[&str]) -> Option<String> {
    let output = Command::new("git").args(arguments).output().ok().filter(|output| output.status.success())?;
    Some(String::from_utf8_lossy(&output.stdout).trim().into())
}

fn main() {
    println!("cargo::rerun-if-env-changed=S2ALLOC_COMMIT");
    // A copy that lies within another project's checkout must not take that one's commit.
    let is_checkout = Path::new("../.git").exists();
    for file in ["HEAD", "logs/HEAD"].into_iter().filter(|_| is_checkout) {
        if let Some(path) = git(&["rev-parse", "--git-path", file]).filter(|path| Path::new(path).exists()) {
            println!("cargo::rerun-if-changed={path}");
        }
    }
    let commit =
        env::var("S2ALLOC_COMMIT").ok().or_else(|| git(&["rev-parse", "--short=12", "HEAD"]).filter(|_| is_checkout));
    println!("cargo::rustc-env=S2ALLOC_COMMIT={}", commit.as_deref().unwrap_or("unknown commit"));
}
