//! Instructions that not every CPU has.

pub mod aes;
pub mod hints;
pub mod isa;
pub mod vector;
mod wipe;

pub(super) use isa::{detect, has_aes};
