//! Lanes: the hot path is one piece of source, compiled for `fast`, `default` and `strict`, and once with every feature. A thread's TLS
//! word says which it takes.

use crate::features::hooks::BlockHooks;
use crate::heap::small::class::Checks;
use crate::options::Key;

/// The checks of `fast`, and no feature that looks at blocks.
pub const FAST: usize = 1;
/// The checks of `default`, and no such feature.
pub const DEFAULT: usize = 2;
/// The checks of `strict`, and the countdown to its next sample.
pub const STRICT: usize = 8;
/// Any checks, with contexts, the countdown to the next sample and the marks of `uses`.
pub const FEATURES: usize = 4;
/// Either of the first two, which are the *plain* lanes.
pub const PLAIN: usize = FAST | DEFAULT;
/// Any lane. Each thread that has one may run the code with the features too.
pub const ANY: usize = PLAIN | STRICT | FEATURES;

/// The checks of a profile's lane.
pub const fn checks_of(lane: usize) -> Checks {
    match lane {
        FAST => Checks::FAST,
        STRICT => Checks::STRICT,
        _ => Checks::DEFAULT,
    }
}

/// The lane for a thread, which may be in a `named` context. It is 0 where every call must take the general path.
pub fn lane_of(hooks: &BlockHooks, named: bool) -> usize {
    let common = hooks.heap.common;
    let has_features = named || common.options.is_on(Key::Contexts) || hooks.mark();
    match common.classes.common_checks() {
        _ if hooks.see_every_call() => 0,
        _ if has_features => FEATURES,
        Some(Checks::FAST) if !hooks.count_down() => FAST,
        Some(Checks::DEFAULT) if !hooks.count_down() => DEFAULT,
        Some(Checks::STRICT) => STRICT,
        _ => FEATURES,
    }
}
