//! What the unit tests share.
#![allow(unsafe_code)]

use proptest::test_runner::{Config, RngSeed};

/// Settings under which a property test runs the same cases every time.
pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(0x5232_616c), failure_persistence: None, ..Config::default() }
}

/// Whether Cargo runs the tests under qemu-user.
pub fn is_emulated() -> bool {
    let runner = std::format!("CARGO_TARGET_{}_UNKNOWN_LINUX_GNU_RUNNER", std::env::consts::ARCH.to_uppercase());
    std::env::var(runner).is_ok_and(|command| command.contains("qemu"))
}

/// How the child of a fork ends that runs `body`: with its answer as the status, or by a signal.
pub fn in_child(body: impl FnOnce() -> bool) -> Result<bool, i32> {
    let mut status = 0;
    // SAFETY: the child takes no lock, and ends without running the parent's destructors.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 });
            libc::_exit(body().into());
        }
        assert_eq!(libc::waitpid(child, &mut status, 0), child);
    }
    if libc::WIFEXITED(status) { Ok(libc::WEXITSTATUS(status) == 1) } else { Err(libc::WTERMSIG(status)) }
}
