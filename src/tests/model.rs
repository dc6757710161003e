//! Random scripts against the shadow model.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::TestRunner;

use crate::options::{Options, PROFILES};
use crate::shadow::Trial;
use crate::testing::seeded;

/// Each profile, alone and with each of the keys that change how memory is reused or counted.
fn every_mode() -> impl Iterator<Item = Options> {
    let plain = PROFILES.into_iter().map(|(_, profile)| Options::new(profile));
    plain.flat_map(|plain| {
        [plain, plain.sweep(true), plain.contexts(true), plain.sweep(true).contexts(true), plain.limit(1 << 20)]
    })
}

fn for_scripts(cases: u32, longest: usize, run: impl Fn(&[u8])) {
    let mut runner = TestRunner::new(ProptestConfig { max_shrink_iters: 64, ..seeded(cases) });
    let outcome = runner.run(&vec(any::<u8>(), 0..longest), |script| {
        run(&script);
        Ok(())
    });
    outcome.unwrap();
}

#[test]
fn correct_calls_agree_with_the_model_in_every_mode() {
    for options in every_mode() {
        for_scripts(6, 1500, |script| Trial::default().run_with(&options, script));
    }
}

#[test]
fn correct_calls_agree_with_the_model_under_any_options() {
    for_scripts(64, 600, |script| Trial::default().run(script));
}

#[test]
fn one_mistake_is_reported_once_as_the_right_kind_in_every_mode() {
    for options in every_mode() {
        for_scripts(32, 120, |script| Trial { mistake: true, ..Trial::default() }.run_with(&options, script));
    }
}

#[test]
fn one_mistake_is_reported_once_as_the_right_kind_under_any_options() {
    for_scripts(256, 200, |script| Trial { mistake: true, ..Trial::default() }.run(script));
}
