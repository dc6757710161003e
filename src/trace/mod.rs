//! Stacks, for `trace=on`.
#![forbid(unsafe_code)]

use crate::report::StackId;

/// Starts to pass the addresses of faulting accesses to `explain`.
pub fn start(_explain: fn(usize) -> bool) {}

/// Keeps the caller's stack.
pub fn capture() -> StackId {
    StackId::default()
}
