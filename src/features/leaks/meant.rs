//! Blocks that the program means to keep, as it tells LeakSanitizer. They are roots.
//!
//! A live block has no stack that freed it, so that stack's place holds what the search should know.

use crate::features::faults::PROCESS;
use crate::features::hooks::BlockHooks;
use crate::features::ids::untag;
use crate::heap::lookup::Location;
use crate::report::StackId;
use crate::sys::atomic::{AtomicUsize, Relaxed};
use crate::sys::process;

/// The block is meant to be kept, or its leak has been suppressed.
pub const MEANT: StackId = StackId(u32::MAX);
/// Its leak has been reported.
pub(super) const REPORTED: StackId = StackId(u32::MAX - 1);

/// The threads whose new blocks are all meant, each with how often it has said so. Only its thread changes an entry in use.
static THREADS: [[AtomicUsize; 2]; 256] = [const { [const { AtomicUsize::new(0) }; 2] }; 256];
/// No entry from here on has ever been used.
static USED: AtomicUsize = AtomicUsize::new(0);

pub(super) fn status(hooks: &BlockHooks, location: Location) -> StackId {
    hooks.stacks.of(location)[1]
}

pub(super) fn set_status(hooks: &BlockHooks, location: Location, status: StackId) {
    hooks.stacks.note(location, hooks.stacks.of(location)[0], status);
}

/// `__lsan_ignore_object`.
pub fn keep(pointer: usize) {
    if let Some(hooks) = PROCESS.get().filter(|hooks| hooks.heap.common.options.is_on(crate::options::Key::Leaks))
        && let Some(location) = hooks.heap.locate(untag(pointer)).filter(|location| location.live_block().is_some())
    {
        set_status(hooks, location, MEANT);
    }
}

fn own_entry() -> Option<&'static [AtomicUsize; 2]> {
    THREADS[..USED.load(Relaxed)].iter().find(|[thread, _]| thread.load(Relaxed) == process::thread_id())
}

/// Whether this thread's new blocks are meant.
#[inline]
pub fn are_new_blocks_meant() -> bool {
    own_entry().is_some()
}

/// `__lsan_disable`.
pub fn begin() {
    let claim = || {
        let is_claimed =
            |[thread, _]: &[AtomicUsize; 2]| thread.compare_exchange(0, process::thread_id(), Relaxed, Relaxed).is_ok();
        let index = THREADS.iter().position(is_claimed)?;
        USED.fetch_max(index + 1, Relaxed);
        THREADS.get(index)
    };
    own_entry().or_else(claim).inspect(|[_, count]| _ = count.fetch_add(1, Relaxed));
}

/// `__lsan_enable`.
pub fn end() {
    if let Some([thread, count]) = own_entry()
        && count.fetch_sub(1, Relaxed) == 1
    {
        thread.store(0, Relaxed);
    }
}
