//! Reading a running process's heap from outside, for `stats` and `profile`.
//!
//! The process is never stopped or signalled, and nothing that it holds is trusted: every length is bounded, every walk
//! ends, and no sum overflows.

mod beacon;
mod process;
mod trouble;
mod words;

pub use beacon::{Beacon, find};
pub use process::{Process, parse_id};
pub use trouble::Trouble;
pub use words::{amount, in_blocks, print};
