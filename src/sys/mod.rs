//! The unsafe code, behind safe types. Nothing here knows of classes or sub-bags.
//!
//! Heap memory is reached only through a [`Span`], which cannot be forged and checks its bounds.
//! The one obligation that the types cannot carry is named by [`Reclaim`].

mod aes;
pub mod atomic;
mod cpu;
mod grid;
pub mod hooks;
pub mod image;
mod lifo;
mod local;
mod lock;
pub mod log;
mod map;
mod mapping;
pub mod meta;
mod pages;
pub mod process;
mod refs;
pub mod segv;
mod span;
mod spare_stack;
pub mod stack;
mod syscall;
mod vector;
pub mod world;

pub use aes::Key;
pub use cpu::{Baseline, Isa, LINE, Tuned, prefetch};
pub use grid::{Cell, Grid, Located};
pub use lifo::{Stack, Staged, Top};
pub use local::{Attempt, Job, Lane, Local, Tenant};
pub use lock::{Guard, Lock, Once};
pub use map::AddressMap;
pub use mapping::{Mapping, Reclaim, Reservation};
pub use pages::{Pages, page_size};
pub use refs::{Array, Link};
pub use span::Span;
