//! Switching the heap profile on and off while the program runs, and reading it.
//!
//! No thread touches another's lane. Each learns of a change at its next refill, so a profile that is off costs an attempt nothing.

use super::current::current;
use super::general::Allocator;
use super::lanes::lane_of;
use super::serve::with_this_thread;
use super::thread::ThreadState;
use crate::features::trace;
use crate::sys::local;

/// See [`crate::start_heap_profile`]. With a `mean` of zero it stops.
pub fn set_heap_profile(mean: usize) -> bool {
    let Some(allocator) = current().filter(|allocator| mean == 0 || trace::start_late(allocator.options(), mean))
    else {
        return false;
    };
    allocator.hooks.profile.set_mean(mean);
    allocator.hooks.profile.publish();
    with_this_thread(allocator, |_| ());
    true
}

/// See [`crate::write_heap_profile`].
pub fn write_heap_profile(out: &mut dyn FnMut(&[u8])) -> bool {
    current().is_some_and(|allocator| allocator.hooks.profile.write(out))
}

/// See [`crate::heap_profile`].
#[cfg(feature = "symbols")]
pub fn named_heap_profile() -> Option<std::vec::Vec<u8>> {
    let mut bytes = std::vec::Vec::new();
    write_heap_profile(&mut |piece| bytes.extend_from_slice(piece))
        .then(|| s2alloc_symbols::profile::with_names(&bytes))?
}

/// Gives this thread the countdown and the lane for the profile as it is now.
#[cold]
#[inline(never)]
pub fn follow_profile(allocator: &Allocator, thread: &mut ThreadState) {
    allocator.hooks.renew_countdown(&mut thread.hooks);
    local::change_lane(lane_of(&allocator.hooks, thread.contexts.name.is_some()));
}
