//! Which context a call belongs to.

use super::table::Context;
use crate::sys::process;

/// What a call itself says of its context.
#[derive(Clone, Copy)]
pub enum Origin {
    /// Its return address and stack pointer.
    Site { site: usize, stack: usize },
    /// A name.
    Named(u64),
}

impl Origin {
    /// The context, for a thread that has `entered` a name or not, where call sites are contexts if `by_site`.
    #[inline(always)]
    pub fn context(self, entered: Option<u64>, by_site: bool, has_cache: bool) -> Option<Context> {
        match (self, entered) {
            (Self::Named(name), _) | (_, Some(name)) => Some(Context::Named(name)),
            (Self::Site { site, stack }, None) => {
                // A thread's pointer lies at the base of its stack. Those that share a cache differ by their stacks' addresses.
                let base = if has_cache { process::thread_id() } else { 0 };
                by_site.then(|| Context::Site { site, depth: base.wrapping_sub(stack) })
            }
        }
    }
}
