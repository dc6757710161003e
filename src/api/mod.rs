//! Pointers in and out. This is where a caller's promise to give a block up becomes a [`crate::sys::Disowned`].

pub mod c;
pub mod checked;
pub mod global;
mod load;
mod realloc;
