//! The unsafe code, behind safe types. Nothing here knows of classes or sub-bags.
//!
//! Heap memory is reached only through a [`Span`], which cannot be forged and checks its bounds.
//! The one obligation that the types cannot carry is named by [`Reclaim`].

mod cpu;
mod hash;
mod memory;
mod os;
mod sync;

pub use cpu::aes::MacKey;
pub use cpu::isa::{Baseline, Isa, LINE, Tuned, prefetch};
use cpu::vector;
pub use hash::mix;
pub use memory::grid::{Cell, Grid, Located};
pub use memory::lifo::{Stack, Staged, Top};
pub use memory::map::AddressMap;
use memory::mapping;
pub use memory::mapping::{Mapping, Reclaim, Reservation};
pub use memory::meta;
pub use memory::pages::{Pages, page_size};
pub use memory::span::Span;
pub use os::{hooks, log, process};
pub use sync::atomic;
pub use sync::local::{Attempt, Job, Lane, Local, Tenant};
pub use sync::lock::{Guard, Lock, Once};
pub use sync::refs::{Array, Link};
