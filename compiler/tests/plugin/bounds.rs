//! With `bounds=on`, an access outside its block is reported to the byte, and correct code runs as before.

use std::path::Path;

use crate::tools::{build, run};

#[track_caller]
fn assert_outside(program: &Path, case: &str, access: &str) {
    let outcome = run(program).arg(case).options("bounds=on").run();
    outcome.assert_report(if access.starts_with("read") { "over-read" } else { "overflow" });
    assert!(outcome.stderr.contains(&format!(": {access}; noticed by the access itself")), "{outcome}");
}

#[test]
fn an_access_outside_its_block_is_reported() {
    let cases = [
        ("one_past", "read of 4 bytes at offset 20"),
        ("fresh", "write of 1 byte at offset 7"),
        ("copied", "read of 32 bytes at offset 0"),
        ("variadic", "write of 4 bytes at offset 20"),
        ("computed_goto", "read of 4 bytes at offset 20"),
        ("large_atomic", "read of 32 bytes at offset 0"),
    ];
    for level in ["-O0", "-O2", "-O2 -flto=thin -fuse-ld=lld"] {
        let program =
            build("bounds", "bounds.c", &format!("{level} -Wno-atomic-alignment -Wl,--no-as-needed -latomic"));
        cases.iter().for_each(|(case, access)| assert_outside(&program, case, access));
        // The byte before a block may lie in the slot before its own.
        run(&program).arg("one_before").options("bounds=on").run().assert_report("overflow");
        run(&program).arg("correct").options("bounds=on").run().assert_clean();
        run(&program).arg("one_past").run().assert_clean();
    }
}

#[test]
fn correct_idioms_are_within_bounds() {
    for flags in ["-O0", "-O3"] {
        for file in ["idioms.c", "idioms.cc"] {
            run(&build("within", file, flags)).options("bounds=on").run().assert_clean();
        }
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
fn each_lane_of_a_gather_or_a_masked_access_is_checked() {
    if crate::tools::is_aarch64() || !is_x86_feature_detected!("avx2") {
        return eprintln!("skipped: it needs AVX2");
    }
    for flags in ["-O0 -mavx2", "-O2 -mavx2"] {
        let program = build("vectors", "vectors.c", flags);
        for (case, direction) in [("load", "read"), ("store", "write"), ("gather", "read")] {
            assert_outside(&program, case, &format!("{direction} of 4 bytes at offset 20"));
        }
        run(&program).arg("off").options("bounds=on").run().assert_clean();
    }
}
