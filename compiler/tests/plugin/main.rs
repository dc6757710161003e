//! Programs built by `s2alloc cc`, and the wrapper itself.
//!
//! With `AARCH64_LIBRARY` naming that build of `libs2alloc.so`, the tests of `uses` and `paths` are cross-compiled, and
//! run under qemu-user.
#![allow(unsafe_code, reason = "the project's shared test code has some")]

#[path = "../../../tests/common/mod.rs"]
mod common;

mod bounds;
mod linking;
mod paths;
mod tools;
mod uses;
mod wrapper;
