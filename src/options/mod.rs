//! Options: the profiles, the keys and how they are spelled.
#![forbid(unsafe_code)]

mod keys;
mod parse;
mod profile;
mod set;
mod value;

pub use keys::{KEYS, Key};
pub use parse::{Mistake, VARIABLE, apply};
pub use profile::{PROFILES, Profile};
pub use set::{GuardMethod, LIBRARY_OPTIONS, LogFormat, OnError, Options, profile_name, value_of};
pub use value::USUAL_INTERVAL;

#[cfg(test)]
mod tests;
pub use value::Lossy;
