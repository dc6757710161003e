//! Lanes: the hot path is one piece of source, compiled once for each of these. A thread's TLS word picks among them.

use super::general::Allocator;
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
/// Any of those.
pub const ANY: usize = PLAIN | STRICT | DEFAULT_WITH_CONTEXTS | GENERAL;

/// The checks that a lane is compiled for; none if it reads each class's own.
#[inline(always)]
pub fn checks_of(lane: usize) -> Option<Checks> {
    match lane {
        PLAIN | DEFAULT_WITH_CONTEXTS => Some(Checks::PLAIN),
        STRICT => Some(Checks::STRICT),
        _ => None,
    }
}

/// The lane for a thread, which may be in a `named` context. It is 0 where every call must take the general path.
pub fn lane_of(allocator: &Allocator, named: bool) -> usize {
    let options = allocator.options();
    match (allocator.heap.common.classes.common_checks(), options.is_on(Key::Contexts)) {
        _ if allocator.hooks.see_every_call() => 0,
        _ if named => GENERAL,
        (Some(Checks::PLAIN), false) => PLAIN,
        (Some(Checks::STRICT), false) => STRICT,
        (Some(Checks::PLAIN), true) => DEFAULT_WITH_CONTEXTS,
        _ => GENERAL,
    }
}
