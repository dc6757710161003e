//! Memory that a context has had goes to no other, whether it is a call site's or has a name.
//!
//! The C programs keep a ledger of their blocks, and print how many `reused` memory of their own
//! context and how many `crossed` from another. A test that expects either to be above zero counts
//! on one of hundreds of picks, each with a chance over one in ten: false alarms are below 10^-9.

mod common;

use std::collections::HashMap;
use std::hint::black_box;
use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::{panic, thread};

use common::{FULL_PROFILES, Outcome, PROFILES, Run, compile, emulated, qemu_lacks};
use s2alloc::in_context;

#[global_allocator]
static ALLOC: s2alloc::S2Alloc = s2alloc::S2Alloc::new();

const SMALL: usize = 100;
const LARGE: usize = 200_000;
const MIB: usize = 1 << 20;

/// Every profile, and the options that send calls another way.
fn settings() -> impl Iterator<Item = &'static str> {
    let sweeping = ["sweep=on", "strict,sweep=on"].into_iter().filter(|_| !emulated());
    PROFILES.into_iter().chain(["limit=1g"]).chain(sweeping)
}

fn run(file: &str, case: &str, numbers: &[usize], options: &str) -> Outcome {
    Run::preloaded(compile(file)).arg(case).args(numbers.iter().map(usize::to_string)).options(options).run()
}

#[track_caller]
fn assert_reused_apart(outcome: &Outcome) {
    outcome.assert_clean();
    assert!(outcome.value("crossed") == 0 && outcome.value("reused") > 0, "{outcome}");
}

/// The case keeps its contexts apart with the option, and does not without it.
fn option_keeps_apart(file: &str, case: &str, sizes: &[usize]) {
    for &size in sizes {
        if size < LARGE || !qemu_lacks("an mmap that reuses addresses") {
            let control = run(file, case, &[size], "default");
            assert!(control.assert_clean().value("crossed") > 0, "{control}");
        }
        for setting in settings() {
            assert_reused_apart(&run(file, case, &[size], &format!("{setting},contexts=on")));
        }
    }
}

#[test]
fn no_memory_passes_between_call_sites_or_depths_through_any_c_call() {
    option_keeps_apart("contexts.c", "sites_and_depths", &[SMALL, 5000, LARGE]);
}

#[test]
#[ignore = "needs a C++ compiler"]
fn no_memory_passes_between_call_sites_or_depths_through_new() {
    option_keeps_apart("contexts_new.cc", "forms", &[SMALL, LARGE]);
}

#[test]
fn blocks_that_another_thread_frees_go_back_to_the_thread_that_allocated_them() {
    option_keeps_apart("contexts.c", "threads", &[SMALL, LARGE]);
    let outcome = run("contexts.c", "threads", &[SMALL], "contexts=on");
    assert!(outcome.value("reused") > outcome.value("blocks") / 2, "{outcome}");
}

#[test]
fn the_first_block_of_a_context_is_never_reused() {
    option_keeps_apart("contexts.c", "first_blocks", &[SMALL, 5000]);
}

#[test]
fn memory_that_was_given_back_serves_no_other_context_or_size() {
    assert!(run("contexts.c", "after_trimming", &[SMALL], "default").value("crossed") > 0);
    for setting in settings() {
        let outcome = run("contexts.c", "after_trimming", &[SMALL], &format!("{setting},contexts=on"));
        assert_eq!(outcome.assert_clean().value("crossed"), 0, "{outcome}");
    }
}

#[test]
fn names_keep_their_memory_in_any_profile_and_through_realloc() {
    for setting in settings().chain(["contexts=on"]) {
        assert_reused_apart(&run("contexts.c", "names", &[SMALL], setting));
        assert_reused_apart(&run("contexts.c", "names", &[LARGE], setting));
        assert_reused_apart(&run("contexts.c", "plain_large_blocks_after_named_ones", &[LARGE], setting));
    }
}

#[test]
fn a_named_allocation_fails_as_malloc_does() {
    run("contexts.c", "impossible_named_size", &[], "default").assert_clean();
}

#[test]
fn mistakes_within_a_context_are_still_reported() {
    let mistakes = [
        ("overflow", SMALL),
        ("overflow", LARGE),
        ("double free", SMALL),
        ("double free", LARGE),
        ("invalid free", SMALL),
        ("write after free", SMALL),
    ];
    for profile in FULL_PROFILES {
        for (kind, size) in mistakes {
            // Which of the context's blocks, and whether it is named.
            for (nth, named) in [(0, 0), (1, 0), (2000, 0), (0, 1), (2000, 1)] {
                let never_reused = kind == "write after free" && (nth, named) == (0, 0);
                if never_reused || size == LARGE && nth > 1 {
                    continue;
                }
                let options = format!("{profile},contexts={}", 1 - named);
                let outcome = run("contexts.c", &kind.replace(' ', "_"), &[size, nth, named], &options);
                let report = outcome.assert_report(kind);
                assert_eq!((report.address, report.size), (outcome.value("block"), Some(size)), "{outcome}");
            }
        }
    }
}

#[test]
fn verify_finds_a_write_to_a_freed_first_block() {
    for named in [0, 1] {
        let outcome = run("contexts.c", "write_after_free_of_first_block", &[SMALL, named], "contexts=on");
        assert!(outcome.status.success(), "{outcome}");
        assert_eq!(outcome.reports()[0].kind, "write after free");
    }
}

#[test]
fn memory_stays_bounded_however_many_contexts_there_are() {
    if qemu_lacks("a resident size of the program's own") {
        return;
    }
    // The most that each half of a case may add. A context that is not folded takes 1 to 2 KiB.
    let cases = [
        ("deep_recursion", 8 * MIB, MIB),
        ("hundred_thousand_contexts", 96 * MIB, 6 * MIB),
        ("ten_thousand_threads", 12 * MIB, 12 * MIB),
        ("ten_thousand_names", 32 * MIB, 4 * MIB),
    ];
    for (case, first, second) in cases {
        for profile in FULL_PROFILES {
            let outcome = run("contexts_memory.c", case, &[], &format!("{profile},contexts=on"));
            outcome.assert_clean();
            assert!(outcome.value("first") <= first && outcome.value("second") <= second, "{outcome}");
        }
    }
}

/// The addresses of blocks that were allocated and freed one after another, complemented so that
/// a sweep does not hold them back.
#[inline(never)]
fn used_by(allocate: impl Fn() -> Vec<u8>) -> Vec<Range<usize>> {
    let hidden = |block: Vec<u8>| !block.as_ptr_range().end.addr()..!block.as_ptr().addr();
    let used = (0..1000).map(|_| hidden(black_box(allocate()))).collect();
    s2alloc::sweep();
    used
}

fn small_block() -> Vec<u8> {
    vec![1; SMALL]
}

fn meet(some: &[Range<usize>], others: &[Range<usize>]) -> bool {
    some.iter().any(|one| others.iter().any(|other| one.start < other.end && other.start < one.end))
}

/// Carries out `body` in a child for each setting, in a thread that has not allocated yet.
fn in_each_setting(test: &str, body: fn()) {
    if common::case().is_some() {
        return thread::spawn(body).join().unwrap();
    }
    for setting in settings() {
        Run::case(test, "body").options(setting).run().assert_clean();
    }
}

#[test]
fn in_context_nests_and_restores_the_outer_context() {
    in_each_setting("in_context_nests_and_restores_the_outer_context", || {
        let (outer, inner, outer_again) =
            in_context(1, || (used_by(small_block), in_context(2, || used_by(small_block)), used_by(small_block)));
        let plain = used_by(small_block);
        assert!(meet(&outer, &outer_again) && meet(&inner, &in_context(2, || used_by(small_block))));
        assert!(!meet(&outer, &inner) && !meet(&outer_again, &inner));
        assert!([outer, inner, outer_again].iter().all(|named| !meet(named, &plain)));
    });
}

#[test]
fn a_panic_leaves_the_context() {
    in_each_setting("a_panic_leaves_the_context", || {
        let unwind_from = |name| {
            let result = panic::catch_unwind(|| in_context(name, || panic::resume_unwind(Box::new(()))));
            assert!(result.is_err());
        };
        let inner = in_context(2, || used_by(small_block));
        let (before, after) = in_context(1, || (used_by(small_block), (unwind_from(2), used_by(small_block)).1));
        assert!(meet(&before, &after) && !meet(&inner, &after));
        unwind_from(2);
        assert!(!meet(&inner, &used_by(small_block)));
    });
}

#[test]
fn a_vector_stays_in_its_context_when_it_grows_outside() {
    in_each_setting("a_vector_stays_in_its_context_when_it_grows_outside", || {
        let grown = used_by(|| {
            let mut block = black_box(in_context(1, || vec![1]));
            block.resize(SMALL, 1);
            block
        });
        assert!(meet(&grown, &in_context(1, || used_by(small_block))));
        assert!(!meet(&grown, &used_by(small_block)));
    });
}

#[test]
fn a_thread_does_not_take_the_context_of_the_one_that_starts_it() {
    in_each_setting("a_thread_does_not_take_the_context_of_the_one_that_starts_it", || {
        let in_thread = |body: fn() -> Vec<Range<usize>>| thread::spawn(body).join().unwrap();
        // The second thread inherits the first one's cache, and with it that context's slots.
        let named = in_thread(|| in_context(1, || used_by(small_block)));
        assert!(!meet(&named, &in_context(1, || in_thread(|| used_by(small_block)))));
    });
}

/// Goes in and out of contexts while another thread calls `visit` over and over, until both have done so often.
fn contexts_stay_apart_beside(visit: fn()) {
    let visits = AtomicUsize::new(0);
    let work = || {
        let (mut owners, mut rounds) = (HashMap::new(), 0);
        let mut allocate_as = |owner: u64| {
            for _ in 0..20 {
                // Blocks that have had the same slot share most of their 16-byte units.
                let block = black_box(small_block());
                let first = block.as_ptr().addr() / 16;
                for unit in first..first + SMALL / 16 {
                    assert_eq!(*owners.entry(unit).or_insert(owner), owner, "memory has changed its context");
                }
            }
        };
        while rounds < 500 || visits.load(Relaxed) < 200 {
            in_context(1, || {
                allocate_as(1);
                in_context(2, || allocate_as(2));
                allocate_as(1);
            });
            allocate_as(0);
            rounds += 1;
        }
    };
    thread::scope(|scope| {
        let worker = scope.spawn(work);
        while !worker.is_finished() {
            visit();
            visits.fetch_add(1, Relaxed);
            thread::yield_now();
        }
    });
}

#[test]
fn a_thread_keeps_its_context_while_another_trims() {
    in_each_setting("a_thread_keeps_its_context_while_another_trims", || {
        contexts_stay_apart_beside(|| _ = s2alloc::internal::trim());
    });
}

#[test]
fn a_thread_keeps_its_context_while_another_verifies() {
    in_each_setting("a_thread_keeps_its_context_while_another_verifies", || {
        contexts_stay_apart_beside(|| assert_eq!(s2alloc::verify(), 0));
    });
}

#[test]
fn the_option_tells_rust_callers_apart_by_depth() {
    #[inline(never)]
    fn at_depth(depth: usize) -> Vec<Range<usize>> {
        let used = if depth == 0 { used_by(small_block) } else { at_depth(black_box(depth - 1)) };
        black_box(&used);
        used
    }

    if common::case().is_some() {
        return println!(" crossed={}", u8::from(meet(&at_depth(black_box(0)), &at_depth(black_box(1)))));
    }
    for (options, crossed) in [("default", 1), ("contexts=on", 0), ("strict,contexts=on", 0)] {
        let outcome = Run::case("the_option_tells_rust_callers_apart_by_depth", "body").options(options).run();
        assert_eq!(outcome.assert_clean().value("crossed"), crossed, "{outcome}");
    }
}

#[test]
fn the_c_example_reads_a_secret_only_without_contexts() {
    let source = common::root().join("examples/contexts.c");
    let archive = common::library().with_extension("a");
    let example = Run::plain(common::compile_with(source.to_str().unwrap(), &[archive.to_str().unwrap()]));
    assert_eq!(example.run().assert_clean().stdout, "the stale pointer read a secret\n");
    for protected in [example.clone().options("contexts=on"), example.arg("named")] {
        assert_eq!(protected.run().assert_clean().stdout, "the stale pointer met none of 100000 secrets\n");
    }
}
