//! Pointers in and out. This is where a caller's promise to give a block up becomes a [`crate::sys::Disowned`].

#[cfg(target_env = "gnu")]
pub mod beside_fork;
pub mod c;
pub mod checked;
pub mod global;
pub mod hook;
mod load;
pub mod process_heap;
mod realloc;
