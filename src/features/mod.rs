//! What options and the public API add to the core. Each feature owns its state.
#![forbid(unsafe_code)]

pub mod calls;
mod compiled;
pub mod contexts;
pub mod copies;
pub mod countdown;
pub mod describe;
mod excuses;
pub mod faults;
pub mod hooks;
pub mod ids;
pub mod leaks;
pub mod life;
mod limit;
mod mismatch;
pub mod notes;
pub mod profile;
pub mod report_hook;
mod sample;
pub mod settle;
mod side_table;
pub mod stats;
pub mod sweep;
mod token;
pub mod trace;
mod traps;
pub mod unload;
mod uses;
pub mod verify;
