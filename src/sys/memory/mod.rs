//! Heap memory and metadata.

pub mod lent;
pub mod map;
pub mod mapping;
pub mod meta;
pub mod page_size;
pub mod pages;
pub mod record;
pub mod slot_array;
pub mod slots;
pub mod span;
