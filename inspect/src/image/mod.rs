//! The program and its libraries, as they are loaded.

mod detour;
mod edition;
mod file;
mod loader;
mod patch;
mod sandbox;
mod sealed;
mod symbols;
mod takeover;

pub use detour::{Detour, detour_libc, detour_own};
pub use edition::Edition;
pub use file::Image;
pub(crate) use loader::{containing, is_never_unloaded};
pub use loader::{
    each, freeze, glibc_is_at_least, prepare, program_has_loader, program_holds_allocator, spare_children, thaw,
    working_directory,
};
pub use sandbox::watch_for_sandbox;
pub(crate) use sealed::Unsealed;
pub use symbols::{definition, leads_to};
pub use takeover::take_over_libc;
