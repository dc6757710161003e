//! Lanes: the hot path is one piece of source, compiled once for each of these. A thread's TLS word picks among them.

use crate::features::hooks::BlockHooks;
use crate::heap::common::Common;
use crate::heap::small::class::Checks;
use crate::options::Key;

/// The checks of `fast` and `default`.
pub const PLAIN: usize = 1;
/// The checks of `strict`.
pub const STRICT: usize = 2;
/// The checks of `fast` and `default`, with `contexts=on`.
pub const DEFAULT_WITH_CONTEXTS: usize = 4;
/// Each class's own checks, in any context or none.
pub const GENERAL: usize = 8;
/// The checks of `fast` and `default`, with a countdown to the next sample.
pub const SAMPLED: usize = 16;
/// The checks of `fast` and `default`, for a program from `s2alloc cc`.
pub const COMPILED: usize = 32;
/// Any of those.
pub const ANY: usize = COMPILED * 2 - 1;

/// The lanes that may have contexts.
pub const WITH_CONTEXTS: usize = DEFAULT_WITH_CONTEXTS | GENERAL | COMPILED;
/// Those that count down to the next sample.
pub const COUNTING: usize = STRICT | GENERAL | SAMPLED | COMPILED;
/// Those that mark freed memory, if `uses=on`.
pub const MARKING: usize = GENERAL | COMPILED;

/// The checks that a lane is compiled for; none if it reads each class's own.
#[inline(always)]
pub fn checks_of(lane: usize) -> Option<Checks> {
    match lane {
        PLAIN | DEFAULT_WITH_CONTEXTS | SAMPLED | COMPILED => Some(Checks::PLAIN),
        STRICT => Some(Checks::STRICT),
        _ => None,
    }
}

/// The lane for a thread, which may be in a `named` context: the first that does all that the options ask. It is 0 where
/// every call must take the general path.
pub fn lane_of(hooks: &BlockHooks, named: bool) -> usize {
    let Common { options, classes, .. } = hooks.heap.common;
    let needs =
        [(options.is_on(Key::Contexts), WITH_CONTEXTS), (hooks.count_down(), COUNTING), (hooks.mark(), MARKING)];
    let able = needs.iter().fold(ANY, |able, &(is_needed, lanes)| if is_needed { able & lanes } else { able });
    let suits = |&lane: &usize| !named && able & lane != 0 && checks_of(lane) == classes.common_checks();
    let lane = [PLAIN, STRICT, DEFAULT_WITH_CONTEXTS, SAMPLED, COMPILED].into_iter().find(suits).unwrap_or(GENERAL);
    if hooks.see_every_call() { 0 } else { lane }
}
