//! Compiles the shim against LLVM's headers.

use std::env;
use std::process::Command;

fn llvm_config(flag: &str) -> String {
    let tool = env::var("LLVM_CONFIG").unwrap_or("llvm-config-19".into());
    let output = Command::new(&tool).arg(flag).output().unwrap_or_else(|error| {
        panic!("cannot run {tool}: {error}; install llvm-19-dev, or set LLVM_CONFIG");
    });
    assert!(output.status.success(), "{tool} {flag} failed");
    String::from_utf8_lossy(&output.stdout).trim().into()
}

fn main() {
    println!("cargo::rerun-if-changed=src/llvm/shim.cc");
    println!("cargo::rerun-if-env-changed=LLVM_CONFIG");
    let version = llvm_config("--version");
    assert!(version.starts_with("19."), "the plugin needs LLVM 19, and LLVM_CONFIG gives {version}");
    cc::Build::new()
        .cpp(true)
        .std("c++17")
        .opt_level(1)
        .debug(false)
        .flags(["-fno-exceptions", "-fno-rtti", "-DNDEBUG", "-isystem", &llvm_config("--includedir")])
        .file("src/llvm/shim.cc")
        .compile("shim");
}
