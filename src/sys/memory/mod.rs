//! Heap memory and metadata.

pub mod grid;
pub mod lifo;
pub mod map;
pub mod mapping;
pub mod meta;
pub mod pages;
pub mod span;
