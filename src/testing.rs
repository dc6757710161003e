//! What the unit tests share.

use proptest::test_runner::{Config, RngSeed};

/// Settings under which a property test runs the same cases every time.
pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(0x5232_616c), failure_persistence: None, ..Config::default() }
}
