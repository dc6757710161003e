//! Stopping the other threads, and finding where each stands.

mod brake;
pub mod position;
mod ptrace;
pub mod signal;
pub mod stopper;
