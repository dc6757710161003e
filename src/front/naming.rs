//! Entering and leaving a named context. A thread that is in one leaves its usual lane, so others pay nothing.

use core::marker::PhantomData;

use super::current::current;
use super::lanes::lane_of;
use super::serve::{take_cache, with_this_thread};
use crate::sys::{Lock, local, process};

/// While this lives, the thread's allocations belong to a named context.
pub struct Naming(Option<u64>, PhantomData<*const ()>);

/// The name of a context that was entered before there was a heap, with its thread. Under the global allocator
/// there is only one so early, since starting a thread allocates.
static EARLY: Lock<Option<(usize, u64)>> = Lock::new(None);

impl Naming {
    /// Enters the context.
    pub fn enter(name: u64) -> Self {
        Self(set_name(Some(name)), PhantomData)
    }
}

impl Drop for Naming {
    fn drop(&mut self) {
        set_name(self.0);
    }
}

/// Changes the thread's named context, and answers with the one before.
fn set_name(name: Option<u64>) -> Option<u64> {
    let Some(allocator) = current() else {
        let me = process::thread_id();
        let before = core::mem::replace(&mut *EARLY.lock(), name.map(|name| (me, name)));
        return before.filter(|early| early.0 == me).map(|early| early.1);
    };
    if local::count_call().is_some() {
        take_cache(allocator);
    }
    let before = with_this_thread(allocator, |own| core::mem::replace(&mut own?.contexts.name, name));
    local::change_lane(lane_of(&allocator.hooks, name.is_some()));
    before
}

/// Takes up a context that this thread entered before it made the heap.
pub fn resume_early_name() {
    let early = EARLY.lock().take();
    if let Some((_, name)) = early.filter(|early| early.0 == process::thread_id()) {
        set_name(Some(name));
    }
}
