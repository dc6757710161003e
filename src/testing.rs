//! What the unit tests share.

use proptest::test_runner::{Config, RngSeed};

/// Settings under which a property test runs the same cases every time.
pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(0x5232_616c), failure_persistence: None, ..Config::default() }
}

/// Whether Cargo runs the tests under qemu-user, where they take fifty times as long.
pub fn emulated() -> bool {
    std::env::vars().any(|(name, value)| name.ends_with("_RUNNER") && value.contains("qemu"))
}

/// How far a count of independent events can stray from its `mean`. By Bernstein's inequality it goes
/// farther less than once in 10^11, so a test of up to 10^5 counts has a false alarm less than once in a million.
pub fn leeway(mean: f64) -> f64 {
    const EXPONENT: f64 = 26.1;
    (2.0 * mean * EXPONENT).sqrt() + 2.0 * EXPONENT / 3.0
}

/// Asserts that `count` is within [`leeway`] of `mean`.
#[track_caller]
pub fn assert_near(count: usize, mean: f64, what: impl core::fmt::Debug) {
    assert!((count as f64 - mean).abs() <= leeway(mean), "{what:?}: {count}, where about {mean:.0} were expected");
}

/// Asserts that `draws` take exactly `outcomes` values, each about as often.
#[track_caller]
pub fn assert_uniform(draws: impl IntoIterator<Item = usize>, outcomes: usize) {
    let mut counts = std::collections::BTreeMap::new();
    draws.into_iter().for_each(|draw| *counts.entry(draw).or_insert(0) += 1);
    assert_eq!(counts.len(), outcomes, "{counts:?}");
    let mean = counts.values().sum::<usize>() as f64 / outcomes as f64;
    counts.into_iter().for_each(|(draw, count)| assert_near(count, mean, draw));
}
