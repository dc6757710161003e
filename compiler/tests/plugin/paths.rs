//! A context is a call path.

use crate::tools::{build, run};

const PAIRS: [&str; 7] =
    ["wrapped", "tail_called", "in_libc", "in_plain_code", "recursive", "after_exception", "after_longjmp"];

#[test]
fn each_path_keeps_to_its_own_slots_and_reuses_them() {
    for flags in ["-O0", "-O2", "-O2 -flto -fuse-ld=lld", "-O2 -flto=thin -fuse-ld=lld"] {
        let program = build("pairs", "paths.cc", &format!("--s2alloc=paths {flags}"));
        for case in PAIRS {
            let outcome = run(&program).arg(case).run();
            outcome.assert_clean();
            assert!(outcome.value("shared") == 0 && outcome.value("changes") == 0, "{outcome}");
            assert!(outcome.value("distinct") < 1000, "{outcome}");
        }
        run(&program).arg("called_back").run().assert_clean();
    }
}

/// The second path makes 3,000 picks among the few dozen slots that the first has used.
#[test]
fn without_the_pass_those_paths_share_slots() {
    let program = build("control", "paths.cc", "--s2alloc=uses -O2");
    for case in PAIRS {
        let outcome = run(&program).arg(case).options("contexts=on,uses=off,sweep=off").run();
        assert!(outcome.assert_clean().value("shared") > 0, "{outcome}");
    }
}

#[test]
fn a_million_paths_take_bounded_memory() {
    let outcome = run(&build("many", "paths.cc", "--s2alloc=paths -O2")).arg("many_paths").run();
    assert!(outcome.assert_clean().value("kib") < 48 << 10, "{outcome}");
}
