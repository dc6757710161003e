//! The process's one heap: starting it, and serving a call on it. Start reading at `calls.rs`.
//!
//! Addresses are plain numbers here, and 0 is failure.
#![forbid(unsafe_code)]

mod calls;
mod current;
mod end;
pub mod fork;
pub mod general;
pub mod lanes;
mod life;
mod naming;
mod profiling;
mod queries;
mod realloc;
mod serve;
pub mod thread;

pub use calls::{Caller, allocate, allocate_named, free, free_sized, malloc, malloc_in_lane, out_of_memory};
pub use current::heap;
pub use end::find_leaks;
pub use life::{abandon, close, load, start, unload};
pub use naming::Naming;
#[cfg(feature = "symbols")]
pub use profiling::named_heap_profile;
pub use profiling::{set_heap_profile, write_heap_profile};
pub use queries::{check, check_or_abort, checks_sized_delete, size_of, stats, tag, trim, verify};
pub use realloc::{allocate_instead, free_copied, resize_slowly, try_resize};
pub use serve::sweep_now;
