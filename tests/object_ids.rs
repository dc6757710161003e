//! A tagged pointer passes its check while its block lives, and fails it ever after.

mod common;

use std::hint::black_box;
use std::process::Command;
use std::ptr::NonNull;

use common::{Outcome, PROFILES, Run, compile, emulated};
use s2alloc::Checked;

#[global_allocator]
static ALLOC: s2alloc::S2Alloc = s2alloc::S2Alloc::new();

const SMALL: usize = 100;
const LARGE: usize = 200_000;

/// The sizes at which an address comes round again.
fn reused_sizes() -> &'static [usize] {
    if common::qemu_lacks("an mmap that reuses addresses") { &[SMALL] } else { &[SMALL, LARGE] }
}

/// Every profile, and the options that send calls another way.
fn settings() -> impl Iterator<Item = &'static str> {
    let sweeping = ["sweep=on", "sweep=on,contexts=on"].into_iter().filter(|_| !emulated());
    PROFILES.into_iter().chain(["contexts=on", "trace=on"]).chain(sweeping)
}

fn program(case: &str, size: usize, options: &str) -> Run {
    Run::preloaded(compile("object_ids.c")).arg(case).arg(size).options(options)
}

fn kinds(outcome: &Outcome) -> Vec<String> {
    outcome.reports().into_iter().map(|report| report.kind).collect()
}

#[test]
fn every_pointer_into_a_live_block_gets_its_one_id_and_passes() {
    for setting in settings() {
        for size in [0, 1, SMALL, 4096, 65_536, LARGE, 40 << 20] {
            program("live_blocks", size, setting).run().assert_clean();
        }
    }
}

#[test]
fn a_pointer_to_no_live_block_stays_untagged() {
    for size in [SMALL, LARGE] {
        program("other_pointers", size, "default").run().assert_clean();
    }
}

#[test]
fn realloc_gives_a_tagged_pointer_and_a_move_makes_the_old_one_stale() {
    for setting in settings() {
        let outcome = program("resizing", 0, &format!("{setting},on_error=log")).run();
        assert!(outcome.status.success() && outcome.value("moves") >= 4, "{outcome}");
        let kinds = kinds(&outcome);
        assert!(!kinds.is_empty() && kinds.iter().all(|kind| kind == "stale pointer"), "{outcome}");
    }
}

#[test]
fn each_mistake_with_a_tagged_pointer_is_reported() {
    let mistakes = [
        ("check_after_free", "stale pointer"),
        ("check_inside_after_plain_free", "stale pointer"),
        ("check_after_resize_in_place_and_free", "stale pointer"),
        ("check_after_free_by_another_thread", "stale pointer"),
        ("check_after_reuse", "stale pointer"),
        ("free_after_reuse", "double free"),
        ("realloc_after_reuse", "double free"),
        ("overflow", "overflow"),
    ];
    for setting in settings() {
        for (case, kind) in mistakes {
            for &size in if case.ends_with("reuse") { reused_sizes() } else { &[SMALL, LARGE] } {
                let outcome = program(case, size, setting).run();
                let report = outcome.assert_report(kind);
                assert_eq!((report.address, report.size), (outcome.value("block"), Some(size)), "{outcome}");
            }
        }
    }
}

#[test]
fn with_on_error_log_a_stale_pointer_gives_null_and_harms_no_block() {
    for &size in reused_sizes() {
        let outcome = program("going_on", size, "on_error=log").run();
        assert!(outcome.status.success(), "{outcome}");
        assert_eq!(kinds(&outcome), ["stale pointer", "double free", "double free"]);
    }
}

/// 64 are expected. By the Poisson tails, a count outside the range has a chance below 10^-7.
#[test]
fn a_stale_pointer_passes_after_about_one_reuse_in_65536() {
    let outcome = program("collisions", 24, "on_error=log").arg(1 << 22).run();
    assert!(outcome.status.success() && (24..=115).contains(&outcome.value("passed")), "{outcome}");
}

#[test]
#[ignore = "needs valgrind"]
fn a_check_takes_under_35_instructions() {
    // Enough that the first check in each page, which leaves a hint, hardly counts.
    const CHECKS: usize = 100_000;
    if !common::is_release() {
        return eprintln!("skipped: only the release build is counted, as in .ci/release-tests");
    }
    for size in [SMALL, LARGE] {
        let profile = common::scratch("object-ids").join("callgrind.out");
        common::run_tool(
            Command::new("valgrind")
                .args(["--tool=callgrind", "--toggle-collect=s2alloc_check"])
                .arg(format!("--callgrind-out-file={}", profile.display()))
                .arg(compile("object_ids.c"))
                .args(["many_checks", &size.to_string(), &CHECKS.to_string()])
                .env("LD_PRELOAD", common::library())
                .env_remove("S2ALLOC_OPTIONS"),
        );
        let profile = std::fs::read_to_string(profile).unwrap();
        let total: usize = profile.lines().find_map(|line| line.strip_prefix("totals: ")).unwrap().parse().unwrap();
        println!("{} instructions at {size} bytes", total / CHECKS);
        assert!((1..35).contains(&(total / CHECKS)), "{total} instructions in {CHECKS} checks of {size} bytes");
    }
}

fn boxed<T>(value: T) -> Checked<T> {
    Checked::new(Box::leak(black_box(Box::new(value))).into())
}

#[test]
fn checked_reaches_its_value_also_as_a_field_and_as_a_raw_handle() {
    let pair = boxed([1_u64, 2]);
    let second = Checked::new(NonNull::new(pair.as_ptr().cast::<u64>().wrapping_add(1)).unwrap());
    assert_ne!(pair.into_raw(), pair.as_ptr());
    assert_eq!(Checked::from_raw(pair.into_raw()), Some(pair));
    assert_eq!(Checked::<u8>::from_raw(std::ptr::null_mut()), None);
    // SAFETY: the box is live until the last line, and no two borrows overlap in time.
    unsafe {
        *second.as_mut() += 5;
        assert_eq!(*pair.as_ref(), [1, 7]);
        drop(Box::from_raw(pair.as_ptr()));
    }
}

#[test]
fn checked_keeps_a_pointer_outside_the_heap_as_it_is() {
    let mut local = 3;
    let pointer = NonNull::from(&mut local);
    assert_eq!(Checked::new(pointer).into_raw(), pointer.as_ptr());
    assert_eq!(Checked::new(pointer).as_ptr(), pointer.as_ptr());
    assert_eq!(boxed(()).as_ptr(), NonNull::dangling().as_ptr());
}

#[test]
fn each_access_through_a_stale_checked_ends_the_process_whatever_on_error_says() {
    if let Some(access) = common::case() {
        let handle = boxed([0_u8; SMALL]);
        // SAFETY: the box is freed once, and each access aborts before it makes a reference.
        unsafe {
            drop(Box::from_raw(handle.as_ptr()));
            match access.as_str() {
                "as_ptr" => _ = black_box(handle.as_ptr()),
                "as_ref" => _ = black_box(handle.as_ref()),
                _ => _ = black_box(handle.as_mut()),
            }
        }
        return;
    }
    for access in ["as_ptr", "as_ref", "as_mut"] {
        for options in ["default", "strict", "on_error=log"] {
            let test = "each_access_through_a_stale_checked_ends_the_process_whatever_on_error_says";
            assert_eq!(Run::case(test, access).options(options).run().assert_report("stale pointer").size, Some(SMALL));
        }
    }
}

#[test]
fn the_c_example_reads_a_secret_only_without_a_tag() {
    let source = common::root().join("examples/object_ids.c");
    let archive = common::library().with_extension("a");
    let example = Run::plain(common::compile_with(source.to_str().unwrap(), &[archive.to_str().unwrap()]));
    assert_eq!(example.run().assert_clean().stdout, "the stale pointer read \"hunter2\"\n");
    let tagged = example.arg("tagged").run();
    tagged.assert_report("stale pointer");
    assert_eq!(tagged.stdout, "");
}
