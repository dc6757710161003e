//! The unsafe code, behind safe types. Nothing here knows of classes or sub-bags.
//!
//! Heap memory is written only through a [`Span`], which checks its bounds and is borrowed from whatever has the
//! right to the bytes. `memory/slots.rs` says who that is.

pub mod bits;
mod cpu;
mod hash;
mod memory;
mod os;
mod sync;

pub use cpu::aes::MacKey;
pub use cpu::hints::{LINE, cold_path, opaque, opaque_mut, opaque_ref, prefetch, reload};
pub use cpu::isa::{Baseline, Isa, Tuned};
use cpu::vector;
pub use hash::mix;
pub use memory::lent::{ADDRESS_BITS, Disowned, Lent};
pub use memory::map::{AddressMap, Shortcut};
use memory::mapping;
pub use memory::mapping::{Mapping, Reservation};
pub use memory::meta;
pub use memory::page_size::page_size;
pub use memory::pages::Pages;
pub use memory::record::{ALIGNMENT, LONGEST_SLOT, Place, Record, SlotState};
pub use memory::slot_array::{ArenaToken, RecordSpace, SlotArray};
pub use memory::slots::{Arrivals, FreeSlot, LiveSlot, OpenRun, OpenSlot, PlacedSlot, Run, SlotRef};
pub use memory::span::{Readable, Span, View};
pub use os::{hooks, process};
pub use sync::lock::{Guard, Lock, Once};
pub use sync::refs::Link;
pub use sync::thread_cell::{CellOwner, ThreadCell};
pub use sync::{atomic, local};
