//! What the process-level tests share: building the library and C programs, and running them.
//!
//! ```ignore
//! mod common;
//! let program = common::compile("misuse.c");
//! common::Run::preloaded(program).args(["double_free", "24"]).options("strict").run()
//!     .assert_report("double free");
//! ```
//!
//! When the tests are cross-built, children are compiled with `CARGO_TARGET_<TRIPLE>_LINKER` and
//! started through `CARGO_TARGET_<TRIPLE>_RUNNER`, which must be qemu-user.

// Each test binary uses its own part of this module.
#![allow(dead_code, unused_imports)]

mod build;
mod outcome;
mod run;
mod strictness;

pub use build::{
    build_dependent, compile, compile_with, emulated, hooked_library, is_release, library, root, run_tool, scratch,
    triple,
};
pub use outcome::{Outcome, Report};
pub use run::{Run, case};
pub use strictness::has_long_quarantine;

/// The profiles in which every guarantee holds, but for that of entropy.
pub const FULL_PROFILES: [&str; 3] = ["fast", "default", "strict"];

/// Those in which that of entropy holds too.
pub const RANDOM_PROFILES: [&str; 2] = ["default", "strict"];

/// Every profile.
pub const PROFILES: [&str; 4] = ["fast", "default", "strict", "paper"];

/// Each fallback that `S2ALLOC_TEST` can force, the larger page sizes, and an old machine.
pub const FALLBACKS: [&str; 9] = [
    "no_aes",
    "no_vector",
    "no_guard_markers",
    "no_populate",
    "no_dontunmap",
    "key_tls",
    "page=16384",
    "page=65536",
    "no_aes,no_vector,no_guard_markers,no_populate,no_dontunmap,key_tls,page=16384",
];

/// Whether to leave out what qemu-user cannot do. If so, prints the reason.
pub fn qemu_lacks(what: &str) -> bool {
    if emulated() {
        eprintln!("skipped: qemu-user lacks {what}");
    }
    emulated()
}
