//! Seeing faulting accesses and crashes before the program does.

mod action;
mod alternate;
mod ending;
mod handler;
mod masks;
mod trap;
mod watch;

pub use ending::LastWord;
pub use handler::observing_function;
pub use trap::{Observer, Trap, Verdict};
pub use watch::{FaultWatch, Scope};
