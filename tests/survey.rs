//! Looking at the whole heap: `verify`, the statistics, and `limit`.

mod common;

use std::hint::black_box;

use common::Run;

#[global_allocator]
static ALLOC: s2alloc::S2Alloc = s2alloc::S2Alloc::new();

#[test]
fn rust_can_verify_count_and_limit_its_heap() {
    if common::case().is_none() {
        let outcome = Run::case("rust_can_verify_count_and_limit_its_heap", "child").options("limit=8m").run();
        assert!(outcome.status.success() && outcome.reports().len() == 1, "{outcome}");
        return;
    }
    let before = s2alloc::stats();
    let bytes = black_box(vec![1u8; 100_000]).leak();
    let after = s2alloc::stats();
    assert_eq!((after.large_blocks - before.large_blocks, after.large_bytes - before.large_bytes), (1, 100_000));
    assert!(black_box(Vec::<u8>::new()).try_reserve(black_box(9 << 20)).is_err());

    assert_eq!(s2alloc::verify(), 0);
    // SAFETY: none; this is the mistake under test, and the byte is the allocator's canary.
    unsafe { black_box(bytes.as_mut_ptr()).add(bytes.len()).write_volatile(0) };
    assert_eq!((s2alloc::verify(), s2alloc::stats().overflows), (1, 1));
}

#[cfg(target_env = "gnu")]
mod preloaded {
    use super::common::{Outcome, PROFILES, Run, compile, emulated};

    fn case(name: &str) -> Run {
        Run::preloaded(compile("survey.c")).arg(name)
    }

    #[test]
    fn verify_reports_and_counts_each_damaged_block() {
        for profile in PROFILES {
            for has_cache in [0, 1] {
                let outcome = case("verify_counts_damage").arg(has_cache).options(profile).run();
                let kinds: Vec<_> = outcome.reports().into_iter().map(|report| report.kind).collect();
                assert!(outcome.status.success(), "{outcome}");
                assert_eq!(kinds, [&["write after free"][..], &["overflow"; 5]].concat(), "{outcome}");
            }
        }
    }

    #[test]
    fn verify_takes_no_other_threads_call_for_a_fault() {
        for profile in PROFILES {
            case("verify_beside_threads").options(profile).run().assert_clean();
        }
    }

    #[test]
    fn verify_sees_an_overflow_in_a_running_threads_block() {
        let outcome = case("verify_sees_other_threads").run();
        assert!(outcome.status.success() && outcome.reports().len() == 1, "{outcome}");
    }

    #[test]
    fn live_blocks_and_bytes_are_exact() {
        for profile in PROFILES {
            case("live_figures").options(profile).run().assert_clean();
        }
    }

    #[test]
    fn figures_stay_exact_as_threads_free_each_others_blocks_and_end() {
        let sweeping = (!emulated()).then_some("sweep=on");
        for options in PROFILES.into_iter().chain(["contexts=on", "limit=1g"]).chain(sweeping) {
            let outcome = case("figures_across_threads").options(options).run();
            assert!(outcome.status.success() && outcome.reports().is_empty(), "{outcome}");
            assert_table_adds_up(&outcome);
        }
    }

    #[test]
    fn resident_and_mapped_bytes_follow_the_kernels() {
        if !emulated() {
            case("figures_beside_the_kernels").run().assert_clean();
        }
    }

    #[test]
    fn guards_that_the_budget_denies_are_counted() {
        let [ample, scarce] =
            [65530, 200].map(|most| case("denied_guards").hooks(&format!("no_guard_markers,map_count={most}")).run());
        assert!(ample.value("denied") == 0 && ample.value("guards") > 380, "{ample}");
        assert!(scarce.value("denied") > 0 && scarce.value("guards") <= 100, "{scarce}");
    }

    #[test]
    fn faults_are_counted_by_kind_even_where_reports_are_left_out() {
        let outcome = case("fault_figures").options("on_error=log").run();
        assert!(outcome.status.success() && outcome.reports().len() < 40, "{outcome}");
    }

    #[test]
    fn the_c_statistics_suit_callers_built_for_other_releases() {
        case("callers_of_other_releases").run().assert_clean();
    }

    /// Asserts that the table on standard error has the child's own figures as its total, and as the sum of its rows.
    fn assert_table_adds_up(outcome: &Outcome) {
        let live = |line: &str| {
            let mut numbers = line.split_whitespace().rev().skip(1).map(str::parse::<usize>);
            let (bytes, blocks) = (numbers.next()?.ok()?, numbers.next()?.ok()?);
            Some((blocks, bytes))
        };
        let mut rows: Vec<_> = outcome.stderr.lines().filter_map(live).collect();
        let expected = (outcome.value("blocks"), outcome.value("asked"));
        assert_eq!(rows.pop(), Some(expected), "{outcome}");
        assert_eq!(rows.iter().fold((0, 0), |sum, row| (sum.0 + row.0, sum.1 + row.1)), expected, "{outcome}");
    }

    #[test]
    fn glibcs_functions_give_true_figures() {
        let outcome = case("glibcs_figures").run();
        assert!(outcome.status.success(), "{outcome}");
        assert_table_adds_up(&outcome);
        let (blocks, bytes) = (outcome.value("blocks"), outcome.value("asked"));
        let total = format!("<total type=\"live\" count=\"{blocks}\" size=\"{bytes}\"/>");
        assert!(outcome.stdout.contains(&total) && outcome.stdout.ends_with("</malloc>\n"), "{outcome}");
    }

    #[test]
    fn stats_prints_the_options_and_a_table_at_exit() {
        case("exit_with_blocks").run().assert_clean();
        let outcome = case("exit_with_blocks").options("strict,entropy=5,stats").run();
        assert!(outcome.stderr.starts_with("s2alloc: options: strict,entropy=5,"), "{outcome}");
        assert_table_adds_up(&outcome);
    }

    #[test]
    fn past_the_limit_allocation_fails_and_freeing_makes_room_again() {
        for profile in PROFILES {
            case("up_to_the_limit").options(&format!("{profile},limit=16m")).run().assert_clean();
        }
    }
}
