//! Atomics that let the scheduler switch threads. Unlike shuttle's own they have the layout of the
//! real ones, so they can live in statics and in zeroed metadata.

use core::ops::Deref;
use core::sync::atomic::{self as real, Ordering};

use super::switch;

/// A switch after the operation too parts it from the plain accesses to heap memory that follow.
fn between_switches<R>(operation: impl FnOnce() -> R) -> R {
    switch();
    let result = operation();
    switch();
    result
}

macro_rules! atomics {
    ($($name:ident$(<$generic:ident>)?: $value:ty;)*) => {$(
        #[derive(Default)]
        #[repr(transparent)]
        pub struct $name$(<$generic>)?(pub(super) real::$name$(<$generic>)?);

        #[allow(dead_code, reason = "not every type needs every operation")]
        impl$(<$generic>)? $name$(<$generic>)? {
            pub const fn new(value: $value) -> Self {
                Self(real::$name::new(value))
            }

            pub fn load(&self, order: Ordering) -> $value {
                between_switches(|| self.0.load(order))
            }

            pub fn store(&self, value: $value, order: Ordering) {
                between_switches(|| self.0.store(value, order));
            }

            pub fn compare_exchange(&self, old: $value, new: $value, won: Ordering, lost: Ordering) -> Result<$value, $value> {
                between_switches(|| self.0.compare_exchange(old, new, won, lost))
            }
        }

        /// Any other operation has a switch before it.
        impl$(<$generic>)? Deref for $name$(<$generic>)? {
            type Target = real::$name$(<$generic>)?;

            fn deref(&self) -> &Self::Target {
                switch();
                &self.0
            }
        }
    )*};
}

atomics! {
    AtomicBool: bool;
    AtomicU8: u8;
    AtomicU16: u16;
    AtomicU32: u32;
    AtomicU64: u64;
    AtomicUsize: usize;
    AtomicPtr<T>: *mut T;
}
