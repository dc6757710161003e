//! The atomics that shared state is built from, named in one place so that a model checker can
//! stand between them and their users.

pub use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
#[cfg(not(all(test, model)))]
pub use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU8, AtomicU16, AtomicU32, AtomicU64, AtomicUsize};

#[cfg(all(test, model))]
pub use crate::shuttle::atomic::*;
