//! What each thread keeps to itself, and the hot path, which needs nothing else. Start reading at `bin.rs`.

pub mod bin;
pub mod registry;
pub mod thread;
