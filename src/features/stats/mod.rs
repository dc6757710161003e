//! Statistics. The totals come from counters, so a program may ask for them as often as it likes.

pub mod beacon;
mod figures;
pub mod mallinfo;
mod totals;

pub use beacon::{publish, withdraw};
#[cfg(any(test, feature = "shadow"))]
pub use figures::rows;
pub use figures::{count_fault, describe, gather};
pub use totals::Stats;
