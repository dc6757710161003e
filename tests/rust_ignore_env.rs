//! Options given in code can shut out `S2ALLOC_OPTIONS`.

mod common;

use s2alloc::{Options, Profile, S2Alloc};

#[global_allocator]
static ALLOC: S2Alloc = S2Alloc::with(Options::new(Profile::Strict).ignore_env(true));

#[test]
fn ignore_env_leaves_the_variable_unread() {
    if common::case().is_some() {
        return assert!(common::has_long_quarantine());
    }
    let run = common::Run::case("ignore_env_leaves_the_variable_unread", "");
    run.options("quarantine=0,no_such_key").run().assert_clean();
}
