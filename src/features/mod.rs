//! What options and the public API add to the core. Each feature owns its state.
#![forbid(unsafe_code)]

pub mod contexts;
pub mod ids;
pub mod limit;
pub mod stats;
pub mod sweep;
pub mod trace;
pub mod verify;
