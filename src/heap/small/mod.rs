//! Small blocks. Start reading at `bin.rs`, which has `malloc` and `free`, and go on to `refill.rs`.
//!
//! ```text
//! sub-bag's bitmap --> runs --> window --> program --> freed list --> quarantine --> sub-bag's bitmap
//!     (arena)        (thread)  (thread)                 (thread)       (arena)           (arena)
//! ```
//!
//! A free slot is *at home* while its bit is set in its sub-bag. Every freed slot goes home before it is used again,
//! which sorts slots by address: blocks that are allocated in a row then lie near each other, however old the heap is.

pub mod arena;
pub mod bin;
pub mod blocks;
pub mod class;
pub mod damage;
pub mod patrol;
pub mod quarantine;
pub mod refill;
pub mod resize;
pub mod shelf;
pub mod sub_bag;
pub mod tally;
pub mod window;
