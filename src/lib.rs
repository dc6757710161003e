//! A hardened memory allocator.
#![no_std]
#![deny(unsafe_code)]
#![allow(dead_code, unused_imports)]

#[cfg(test)]
extern crate std;

mod options;
mod report;
mod sweep;
#[allow(unsafe_code)]
mod sys;
#[cfg(test)]
mod testing;
mod trace;

pub use options::{OnError, Options, Profile};

/// What s2alloc's own C library, command and tests need. It may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::options::{KEYS, Mistake, PROFILES, VARIABLE, apply, profile_name};
    pub use crate::report::CHECK_SUFFIX;
}
