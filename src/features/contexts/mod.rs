//! Reuse by context, from SeMalloc: a slot is reused only by the context that first had it.
//!
//! Each thread keeps its own contexts, so the thread is part of every one, and a thread that
//! inherits a finished thread's cache inherits them too. To the core, their sub-bags are on private shelves.

mod cache;
mod origin;
mod shared;
mod slots;
mod source;
mod table;

pub use cache::ContextCache;
pub use origin::Origin;
pub use shared::Contexts;
pub use table::Context;
