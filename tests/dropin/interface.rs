//! The library's symbols, and the contracts of the C and C++ calls.

use std::collections::BTreeSet;
use std::process::Command;

use crate::common::{self, FALLBACKS, FULL_PROFILES, Run, qemu_lacks};
use crate::{in_full_profiles, passes, passes_with, program};

const C_NAMES: &str = "malloc free calloc realloc reallocarray aligned_alloc memalign \
    posix_memalign valloc pvalloc malloc_usable_size free_sized free_aligned_sized cfree mallopt \
    mallinfo mallinfo2 malloc_trim malloc_stats malloc_info __libc_malloc __libc_free \
    __libc_calloc __libc_realloc __libc_memalign __libc_valloc __libc_pvalloc";

/// Aliases that glibc has but no program is known to call.
const OPTIONAL_NAMES: &str = "__libc_mallopt __libc_mallinfo __libc_reallocarray";

/// The nothrow forms are left to the C++ library, which builds them on these.
const OPERATORS: &str = "_Znwm _Znam _ZnwmSt11align_val_t _ZnamSt11align_val_t _ZdlPv _ZdaPv \
    _ZdlPvm _ZdaPvm _ZdlPvSt11align_val_t _ZdaPvSt11align_val_t _ZdlPvmSt11align_val_t \
    _ZdaPvmSt11align_val_t";

/// What code from `s2alloc cc` uses.
const COMPILED: &str = "__s2alloc_path_v1 __s2alloc_shadow_v1 __s2alloc_read_v1 __s2alloc_write_v1 \
    __s2alloc_needs_uses_v1 __s2alloc_needs_paths_v1 __s2alloc_load_within_v1 __s2alloc_read_within_v1 \
    __s2alloc_write_within_v1";

const LEAK_SANITIZER: &str = "__lsan_ignore_object __lsan_disable __lsan_enable __lsan_register_root_region \
    __lsan_unregister_root_region __lsan_do_leak_check __lsan_do_recoverable_leak_check";

/// What is kept apart from `fork`, with the pattern that exports the first; and jemalloc's functions.
const OTHERS: &str =
    "__register_atfork __register_atfork* popen mallocx rallocx xallocx sallocx nallocx dallocx sdallocx";

/// `readelf` comes with the linker that a C compiler needs.
fn readelf(option: &str) -> String {
    let mut command = Command::new("readelf");
    let output = command.args(["--wide", option]).arg(common::library()).output().unwrap();
    assert!(output.status.success());
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn the_library_exports_its_interface_and_nothing_else() {
    let table = readelf("--dyn-syms");
    let exported: BTreeSet<&str> = table
        .lines()
        .filter(|line| line.contains(" GLOBAL ") || line.contains(" WEAK "))
        .filter(|line| !line.contains(" UND "))
        .filter_map(|line| line.split_whitespace().last())
        .filter(|name| !name.starts_with("s2alloc_"))
        .filter(|name| !OPTIONAL_NAMES.split(' ').any(|optional| optional == *name))
        .collect();
    assert_eq!(
        exported,
        [C_NAMES, OPERATORS, COMPILED, LEAK_SANITIZER, OTHERS].iter().flat_map(|names| names.split(' ')).collect()
    );
}

#[test]
fn the_library_needs_only_libc() {
    const LIBCS_PARTS: [&str; 3] = ["ld-linux", "libpthread.so", "libdl.so"];
    let section = readelf("--dynamic");
    let needed = section.lines().filter(|line| line.contains("(NEEDED)"));
    let names = needed.filter_map(|line| line.split(['[', ']']).nth(1));
    let others: Vec<_> = names.filter(|name| !LIBCS_PARTS.iter().any(|part| name.starts_with(part))).collect();
    assert_eq!(others, ["libc.so.6"]);
    assert!(!readelf("--dyn-syms").contains("__tls_get_addr"));
}

#[test]
#[cfg(target_arch = "x86_64")]
fn the_library_is_marked_for_shadow_stacks() {
    assert!(readelf("--notes").contains("SHSTK"));
}

/// One test for each case of `contract.c`, which is named for the behaviour.
macro_rules! contract {
    ($($case:ident)*) => {$(
        #[test]
        fn $case() {
            let line = concat!("contract.c ", stringify!($case));
            passes(line);
            passes_with(FALLBACKS[FALLBACKS.len() - 1], line);
        }
    )*};
}

contract! {
    blocks_are_16_byte_aligned
    impossible_sizes_give_enomem
    empty_blocks_are_unique
    free_leaves_errno_alone
    realloc_to_the_same_size_stays
    failed_realloc_leaves_the_block
    realloc_keeps_the_contents
    growth_in_small_steps_is_linear
    calloc_checks_the_product
    huge_calloc_touches_no_pages
    calloc_is_zero_after_mlock
    usable_size_is_the_size_asked_for
    any_power_of_two_aligns
    memalign_rounds_an_odd_alignment_up
    posix_memalign_refuses_a_bad_alignment
    valloc_and_pvalloc_use_pages
    glibc_aliases_share_the_heap
    tuning_and_statistics_calls_answer
}

#[test]
fn realloc_to_zero_frees() {
    for size in [1, 1000, 1 << 20] {
        for run in in_full_profiles(&format!("contract.c realloc_to_zero_frees {size}")) {
            let outcome = run.run();
            outcome.assert_report("double free");
            assert!(outcome.stdout.contains("armed"), "{outcome}");
        }
    }
}

#[test]
fn the_page_size_is_read_at_run_time() {
    for page in [16_384, 65_536] {
        let line = format!("contract.c valloc_and_pvalloc_use_pages {page}");
        passes_with(&format!("page={page}"), &line);
    }
}

#[test]
#[ignore = "needs a C++ compiler"]
fn new_and_delete_keep_their_contract() {
    passes("operators.cc every_form_pairs_up");
    passes("operators.cc containers_work");
    passes("operators.cc failure_throws_bad_alloc");
    passes("operators.cc failure_calls_the_new_handler");
    if !qemu_lacks("RLIMIT_AS") {
        passes("operators.cc new_succeeds_once_the_handler_makes_room");
    }
}

#[test]
#[ignore = "needs a C++ compiler"]
fn sized_delete_must_match_only_where_asked() {
    for form in 0..4 {
        let run = program("operators.cc delete_with_wrong_size").arg(form);
        run.run().assert_clean();
        for options in ["strict", "sized_delete"] {
            let report = run.clone().options(options).run().assert_report("wrong size");
            assert_eq!(report.size, Some(512));
        }
    }
}

#[test]
#[ignore = "needs a C++ compiler"]
fn a_program_that_replaces_some_operators_gets_matching_pairs() {
    let variants = [("-DHEADER", 12, 12), ("-DNEW_ONLY", 12, 0), ("-DDELETE_ONLY", 0, 12)];
    for (variant, news, deletes) in variants {
        for profile in FULL_PROFILES {
            let program = common::compile_with("overrides.cc", &[variant]);
            let outcome = Run::preloaded(program).options(profile).run();
            let counts = (outcome.assert_clean().value("news"), outcome.value("deletes"));
            assert_eq!(counts, (news, deletes), "{outcome}");
        }
    }
}
