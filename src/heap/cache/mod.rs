//! What each thread keeps to itself.

pub mod budget;
pub mod registry;
pub mod thread;
