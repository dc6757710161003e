//! What options and the public API add to the core. Each feature owns its state.
#![forbid(unsafe_code)]

pub mod sweep;
pub mod trace;
