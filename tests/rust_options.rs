//! Options given in code apply, and `S2ALLOC_OPTIONS` overrides them.

mod common;

use common::{Outcome, Run};
use s2alloc::{Options, Profile, S2Alloc};

#[global_allocator]
static ALLOC: S2Alloc = S2Alloc::with(Options::new(Profile::Strict));

fn run_with(options: &str) -> Outcome {
    Run::case("the_variable_overrides_options_in_code", "").options(options).run()
}

#[test]
fn the_variable_overrides_options_in_code() {
    if common::case().is_some() {
        return println!("\nquarantine={}", u8::from(common::has_long_quarantine()));
    }
    for (options, quarantine) in
        [("", 1), ("guard_rate=20", 1), ("quarantine=0", 0), ("default", 0), ("Quarantine = 64KiB; FAST", 1)]
    {
        let outcome = run_with(options);
        assert_eq!(outcome.assert_clean().value("quarantine"), quarantine, "{outcome}");
    }
}

#[test]
fn a_bad_option_gets_one_line_and_the_rest_applies() {
    for (bad, advice) in [("entorpy=4", "entropy"), ("on_error=lgo", "log"), ("stritc", "strict")] {
        let outcome = run_with(&format!("{bad},quarantine=0"));
        assert!(outcome.status.success() && outcome.value("quarantine") == 0, "{outcome}");
        let lines: Vec<_> = outcome.stderr.lines().collect();
        let warned = matches!(lines[..], [line] if line.starts_with("s2alloc: S2ALLOC_OPTIONS:"));
        assert!(warned && lines[0].contains(advice), "{outcome}");
    }
}

#[test]
fn a_key_that_needs_the_c_library_is_said_to_be_off() {
    for key in ["copies=exact", "uses", "mismatch"] {
        let outcome = run_with(key);
        let name = key.split('=').next().unwrap();
        assert!(outcome.stderr.starts_with(&format!("s2alloc: {name} is off: it needs the C library")), "{outcome}");
    }
    assert!(run_with("stats").stderr.contains("copies=off"));
}
