//! Walking up a stack by the unwind tables, with or without frame pointers.

mod eh_frame;
pub mod frame;
pub mod image;
mod rule;
pub mod stack;

#[cfg(test)]
mod tests;
