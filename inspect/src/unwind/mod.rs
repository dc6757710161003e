//! Walking up a stack by the unwind tables, with or without frame pointers.

pub mod dlclose;
mod eh_frame;
pub mod frame;
mod rule;
pub mod stack;

#[cfg(test)]
mod tests;
