//! A value that is set once and read without waiting, as a signal handler must.
#![allow(unsafe_code)]

use core::cell::UnsafeCell;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

pub struct SetOnce<T> {
    is_claimed: AtomicBool,
    is_set: AtomicBool,
    value: UnsafeCell<Option<T>>,
}

// SAFETY: the value is written by the one thread that claims it, and only shared afterwards.
unsafe impl<T: Send + Sync> Sync for SetOnce<T> {}

impl<T> SetOnce<T> {
    pub const fn new() -> Self {
        Self { is_claimed: AtomicBool::new(false), is_set: AtomicBool::new(false), value: UnsafeCell::new(None) }
    }

    /// Sets the value if this is the first call, and tells whether it was.
    pub fn set(&self, value: T) -> bool {
        let is_first = !self.is_claimed.swap(true, Relaxed);
        if is_first {
            // SAFETY: nobody else writes, and nobody reads before the flag is set.
            unsafe { *self.value.get() = Some(value) };
            self.is_set.store(true, Release);
        }
        is_first
    }

    pub fn get(&self) -> Option<&T> {
        // SAFETY: the flag is set after the only write.
        self.is_set.load(Acquire).then(|| unsafe { (*self.value.get()).as_ref() })?
    }
}
