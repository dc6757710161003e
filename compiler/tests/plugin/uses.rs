//! Stale uses are reported, and correct code is not.

use crate::tools::{assert_stale, build, is_aarch64, run, source, wrapper};

const COUNT: &str = "read of 4 bytes at offset 4;";

const IN_C: [(&str, &str); 23] = [
    ("read_at_once", COUNT),
    ("write_at_once", "write of 8 bytes at offset 24;"),
    ("atomic", "write of 4 bytes at offset 4;"),
    ("after_reuse", "read of 4 bytes"),
    ("use_free_use", COUNT),
    ("freed_by_a_callee", COUNT),
    ("used_by_a_callee", "read of 4 bytes"),
    ("freed_in_a_loop", "read of 8 bytes at offset 32;"),
    ("freed_by_plain_code", COUNT),
    ("second_in_a_list", "read of 8 bytes at offset 8;"),
    ("one_of_two", COUNT),
    ("after_an_empty_copy", COUNT),
    ("after_realloc", COUNT),
    ("large", "read of 4 bytes at offset 400000;"),
    ("memcpy_from", "read of 40 bytes at offset 0;"),
    ("memcpy_to", "write of 40 bytes at offset 0;"),
    ("memset_of", "write of 33 bytes at offset 0;"),
    ("strlen_of", "read of 1 byte at offset 0;"),
    ("printf_of", "read of 1 byte at offset 0;"),
    ("write_of", "read of 7 bytes at offset 0;"),
    ("by_value", "read of 48 bytes at offset 0;"),
    ("freed_by_another_thread", COUNT),
    ("used_by_another_thread", COUNT),
];

const IN_CXX: [(&str, &str); 8] = [
    ("virtual_call", "read of 8 bytes at offset 0;"),
    ("virtual_call_after_reuse", "read of 8 bytes"),
    ("invalidated_iterator", COUNT),
    ("erased_entry", "read of 4 bytes"),
    ("dead_string", "read of 1 byte at offset 50;"),
    ("freed_by_a_thrower", "read of 4 bytes at offset 0;"),
    ("released_by_unwinding", "read of 4 bytes at offset 0;"),
    ("array", "write of 2 bytes at offset 98;"),
];

/// No case reuses a slot 254 times, so on AArch64 too none can meet its own ID by chance.
fn assert_all_stale(file: &str, cases: &[(&str, &str)], builds: &[&str]) {
    for flags in builds {
        let program = build("stale", file, flags);
        for (case, access) in cases {
            assert_stale(&run(&program).arg(case).run(), access);
        }
    }
}

#[test]
fn stale_uses_in_c_are_reported() {
    assert_all_stale(
        "stale.c",
        &IN_C,
        &["-O0", "-O1", "-O2", "-O3 -D_FORTIFY_SOURCE=2", "-O2 --s2alloc=uses -fno-builtin"],
    );
}

#[test]
fn stale_uses_in_cxx_are_reported() {
    assert_all_stale("stale.c", &IN_C, &["-O0 -xc++", "-O2 -xc++"]);
    assert_all_stale("stale.cc", &IN_CXX, &["-O0", "-O2 --s2alloc=uses"]);
}

#[test]
fn the_checks_outlast_link_time_optimisation() {
    assert_all_stale("stale.c", &IN_C, &["-O2 -flto -fuse-ld=lld", "-O2 -flto=thin -fuse-ld=lld"]);
    assert_all_stale("stale.cc", &IN_CXX, &["-O2 -flto=thin -fuse-ld=lld"]);
}

#[test]
fn correct_idioms_are_not_reported() {
    for flags in ["-O0", "-O2", "-O3 --s2alloc=uses -flto -fuse-ld=lld"] {
        for file in ["idioms.c", "idioms.cc"] {
            run(&build("idioms", file, flags)).run().assert_clean();
        }
    }
}

#[test]
fn an_attribute_exempts_a_function_but_not_its_caller() {
    for flags in ["-O0", "-O3", "-O2 -flto -fuse-ld=lld"] {
        let program = build("exempt", "exempt.c", flags);
        run(&program).arg("exempt").run().assert_clean();
        assert_stale(&run(&program).arg("caller").run(), COUNT);
    }
}

#[test]
fn the_environment_overrides_what_the_program_turns_on() {
    let program = build("options", "stale.c", "-O2 --s2alloc=uses");
    run(&program).arg("read_at_once").options("uses=off").run().assert_clean();
    assert_stale(&run(&program).arg("read_at_once").options("sweep=off").run(), COUNT);
    if is_aarch64() {
        // The stale block's bounds are gone, so the report gives no offset.
        assert_stale(&run(&program).arg("in_a_reused_slot").run(), "read of 4 bytes;");
    } else {
        // Only the sweep keeps a new block out of its slot.
        assert_stale(&run(&program).arg("under_a_new_block").run(), COUNT);
        run(&program).arg("under_a_new_block").options("sweep=off").run().assert_clean();
    }
    run(&build("options", "stale.c", "-O2 --s2alloc=paths")).arg("read_at_once").run().assert_clean();
}

#[test]
fn with_errors_logged_the_program_goes_on_with_its_registers() {
    let outcome = run(&build("log", "registers.c", "-O2")).options("on_error=log").run();
    assert!(outcome.status.success() && !outcome.reports().is_empty(), "{outcome}");
}

#[test]
#[cfg(target_arch = "x86_64")]
fn only_the_lanes_that_are_on_are_checked() {
    if is_aarch64() || !is_x86_feature_detected!("avx2") {
        return eprintln!("skipped: it needs AVX2");
    }
    let flags = "-O3 -mavx2 -mtune=skylake";
    let code = wrapper("cc").args(flags.split(' ')).args(["-S", "-emit-llvm", "-o-"]).args([source("masked.c")]).run();
    assert!(code.stdout.contains("llvm.masked.load") && code.stdout.contains("llvm.masked.gather"), "{code}");
    let program = build("masked", "masked.c", flags);
    run(&program).arg("all_off").run().assert_clean();
    for case in ["load", "gather"] {
        assert_stale(&run(&program).arg(case).run(), "read of 4 bytes at offset 148;");
    }
}

#[test]
fn a_block_is_checked_again_only_after_what_may_free_it() {
    let checks = |body: &str| {
        let file = crate::tools::folder("counted").join("f.c");
        let start = "#include <stdlib.h>\n#include <string.h>\n#define APART __attribute__((noinline, unused)) static\n\
                     void other(void); int global[9];\
                     APART int get(int *p, int n) { return p[n]; }\
                     APART void test(int n) { if (n == global[1]) other(), abort(); }";
        std::fs::write(&file, format!("{start} int f(int *p, int n) {{ {body} }}")).unwrap();
        let code = wrapper("cc").args(["-O1", "-S", "-emit-llvm", "-o-"]).args([file]).run();
        code.assert_clean().stdout.matches("call preserve_mostcc").count()
    };
    for (body, expected) in [
        ("int local[9] = {1}; local[n] = global[n]; return local[n / 2];", 0),
        ("p[n] = 1; return p[0] + p[9];", 1),
        ("p[0] = 1; p[1] = strlen((char *)global); return p[9];", 1),
        ("for (*p = 1; *p != n; p++) {} return p[1];", 1),
        ("p[0] = 1; test(n); return p[9];", 1),
        ("p[0] = 1; return get(p, n);", 1),
        ("p = malloc(n); p[0] = 1; return (long)p;", 0),
        ("p[0] = 1; n = get(p, n); other(); return get(p, n);", 2),
        ("p[0] = 1; other(); return p[9];", 2),
        ("p[0] = 1; if (n) other(); return p[9];", 2),
        ("if (n) p[0] = 1; return p[9];", 2),
    ] {
        assert_eq!(checks(body), expected, "{body}");
    }
}
