//! What options and the public API add to the core. Each feature owns its state.
#![forbid(unsafe_code)]

pub mod contexts;
pub mod hooks;
pub mod ids;
mod keeper;
mod limit;
mod side_table;
pub mod stats;
pub mod sweep;
pub mod trace;
pub mod unload;
pub mod verify;
