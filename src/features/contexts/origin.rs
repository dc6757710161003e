//! Which context a call belongs to.

use s2alloc_inspect::compiled::call_path;

use super::table::Context;
use crate::features::compiled::keeps_path;
use crate::heap::Heap;
use crate::heap::lookup::Location;
use crate::sys::{mix, process};

/// A stack pointer this close to the base of the thread's stack is on that stack.
const OWN_STACK: usize = 1 << 20;
/// The stacks of coroutines are taken to start at multiples of this, within their heap block if they are in one.
const STACK_STEP: usize = 4096;

/// The heap, for the rare call that needs it.
type FindHeap = fn() -> Option<&'static Heap>;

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
    pub fn context(self, entered: Option<u64>, by_site: bool, has_cache: bool, heap: FindHeap) -> Option<Context> {
        match (self, entered) {
            (Self::Named(name), _) | (_, Some(name)) => Some(Context::Named(name)),
            (Self::Site { .. }, None) if !by_site => None,
            (Self::Site { site, stack }, None) => {
                // Threads that share a cache differ by their own addresses.
                let thread = if has_cache { 0 } else { process::thread_id() };
                let path = call_path();
                if path == 0 {
                    return Some(Context::Site { site, depth: depth(stack, heap).wrapping_sub(thread) });
                }
                // The word leads only as far as a plain library. Within that, the depth must do.
                let rest = if keeps_path(site) { thread } else { depth(stack, heap).wrapping_sub(thread) };
                Some(Context::Path { site, path: path ^ mix(0, rest) << 32 })
            }
        }
    }
}

/// A number that differs with the depth of `stack`, but not with where that stack lies.
#[inline(always)]
fn depth(stack: usize, heap: FindHeap) -> usize {
    #[cold]
    fn elsewhere(stack: usize, heap: FindHeap) -> usize {
        let block = heap().and_then(|heap| heap.locate(stack)).and_then(Location::live_block);
        OWN_STACK + (stack - block.map_or(0, |block| block.address.min(stack))) % STACK_STEP
    }
    // A thread's pointer lies at the base of its stack, unless that is the process's first.
    let own = process::thread_id().wrapping_sub(stack).min(process::facts().first_stack.wrapping_sub(stack));
    if own < OWN_STACK { own } else { elsewhere(stack, heap) }
}
