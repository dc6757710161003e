//! A futex lock that can be held across `fork`, and a value that is made once.
#![allow(unsafe_code)]

use core::cell::UnsafeCell;
use core::marker::PhantomData;
use core::mem::MaybeUninit;
use core::ops::{Deref, DerefMut};

use rustix::thread::futex;

use crate::sys::atomic::{Acquire, AtomicU32, AtomicUsize, Relaxed, Release};
use crate::sys::process::{note_interruption, thread_id};

const FREE: u32 = 0;
const HELD: u32 = 1;
const AWAITED: u32 = 2;
/// Critical sections are short, so a waiter spins for about as long as one before it sleeps.
const SPINS: u32 = if cfg!(model) { 1 } else { 100 };

/// Sleeps while the lock is awaited, or not at all: the caller looks again.
fn sleep(state: &AtomicU32) {
    #[cfg(all(test, model))]
    if crate::shuttle::is_racing() {
        return crate::shuttle::futex(state, libc::FUTEX_WAIT, AWAITED);
    }
    let _ = futex::wait(state, futex::Flags::PRIVATE, AWAITED, None);
}

#[cold]
fn wake_one(state: &AtomicU32) {
    #[cfg(all(test, model))]
    if crate::shuttle::is_racing() {
        return crate::shuttle::futex(state, libc::FUTEX_WAKE, 1);
    }
    let _ = futex::wake(state, futex::Flags::PRIVATE, 1);
}

/// Mutual exclusion for a `T`.
pub struct Lock<T> {
    state: AtomicU32,
    /// The thread that has frozen the lock and has no guard on it now, or zero.
    freezer: AtomicUsize,
    value: UnsafeCell<T>,
}

// SAFETY: the value is reached only through a guard, of which there is one at a time.
unsafe impl<T: Send> Sync for Lock<T> {}

/// Access to a locked value.
pub struct Guard<'a, T> {
    lock: &'a Lock<T>,
    frozen: bool,
    this_thread: PhantomData<*mut T>,
}

impl<T: Default> Default for Lock<T> {
    fn default() -> Self {
        Self::new(T::default())
    }
}

impl<T> Lock<T> {
    /// A lock that is free.
    pub const fn new(value: T) -> Self {
        Self { state: AtomicU32::new(FREE), freezer: AtomicUsize::new(0), value: UnsafeCell::new(value) }
    }

    /// Takes the lock if that needs no waiting.
    #[inline]
    pub fn try_lock(&self) -> Option<Guard<'_, T>> {
        let frozen = self.state.compare_exchange(FREE, HELD, Acquire, Relaxed).is_err();
        if frozen {
            if self.freezer.load(Relaxed) != thread_id() {
                return None;
            }
            self.freezer.store(0, Relaxed);
        }
        Some(Guard { lock: self, frozen, this_thread: PhantomData })
    }

    /// Takes the lock.
    #[inline]
    pub fn lock(&self) -> Guard<'_, T> {
        self.try_lock().unwrap_or_else(|| self.wait())
    }

    #[cold]
    fn wait(&self) -> Guard<'_, T> {
        for _ in 0..SPINS {
            core::hint::spin_loop();
            if self.state.load(Relaxed) == FREE
                && let Some(guard) = self.try_lock()
            {
                return guard;
            }
        }
        while self.state.swap(AWAITED, Acquire) != FREE {
            sleep(&self.state);
        }
        Guard { lock: self, frozen: false, this_thread: PhantomData }
    }

    /// Keeps other threads out until [`Self::thaw`], while this one can still lock and unlock:
    /// other fork handlers may allocate. A lock that this thread held when a signal came is left as it is.
    pub fn freeze(&self) {
        if let Some(mut guard) = self.try_lock().or_else(|| (!note_interruption()).then(|| self.lock())) {
            guard.frozen = true;
        }
    }

    /// [`Self::freeze`], if that needs no waiting. Answers whether it did not.
    pub fn try_freeze(&self) -> bool {
        self.try_lock().map(|mut guard| guard.frozen = true).is_some() || note_interruption()
    }

    /// Ends this thread's [`Self::freeze`], in the parent or the child.
    pub fn thaw(&self) {
        if let Some(mut guard) = self.try_lock() {
            guard.frozen = false;
        }
    }
}

impl<T> Drop for Guard<'_, T> {
    #[inline]
    fn drop(&mut self) {
        if self.frozen {
            self.lock.freezer.store(thread_id(), Relaxed);
        } else if self.lock.state.swap(FREE, Release) == AWAITED {
            wake_one(&self.lock.state);
        }
    }
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: this is the only guard.
        unsafe { &*self.lock.value.get() }
    }
}

impl<T> DerefMut for Guard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: this is the only guard.
        unsafe { &mut *self.lock.value.get() }
    }
}

/// A value that the first caller makes, while others wait. It is never dropped.
pub struct Once<T> {
    made: AtomicU32,
    making: Lock<()>,
    value: UnsafeCell<MaybeUninit<T>>,
}

// SAFETY: the value is written once, under the lock, and only shared afterwards.
unsafe impl<T: Send + Sync> Sync for Once<T> {}

impl<T> Once<T> {
    /// No value yet.
    #[allow(clippy::new_without_default, reason = "only statics use it")]
    pub const fn new() -> Self {
        Self { made: AtomicU32::new(0), making: Lock::new(()), value: UnsafeCell::new(MaybeUninit::uninit()) }
    }

    /// The value, if it has been made.
    #[inline]
    pub fn get(&self) -> Option<&T> {
        // SAFETY: the flag is set after the value is written, which is never written again.
        (self.made.load(Acquire) != 0).then(|| unsafe { (*self.value.get()).assume_init_ref() })
    }

    /// The value, from `make` if there is none.
    #[inline]
    pub fn get_or_init(&self, make: impl FnOnce() -> T) -> &T {
        self.get().unwrap_or_else(|| self.init(make))
    }

    #[cold]
    fn init(&self, make: impl FnOnce() -> T) -> &T {
        let _making = self.making.lock();
        self.get().unwrap_or_else(|| {
            let value = make();
            // SAFETY: the flag is clear and we hold the lock, so nobody else looks at the value.
            let value = unsafe { &*(*self.value.get()).write(value) };
            self.made.store(1, Release);
            value
        })
    }
}
