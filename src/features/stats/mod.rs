//! Statistics. The totals come from counters, so a program may ask for them as often as it likes.

mod figures;
pub mod mallinfo;

pub use figures::{Stats, count_fault, describe, gather};
