//! Heap memory and metadata.

#[path = "slots.rs"]
pub mod grid;
pub mod lifo;
pub mod map;
pub mod mapping;
pub mod meta;
pub mod pages;
pub mod span;
