//! Instructions that not every CPU has.

pub mod aes;
pub mod isa;
pub mod vector;

pub(super) use isa::{LINE, detect, has_aes, prefetch};
