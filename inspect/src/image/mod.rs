//! The program and its libraries, as they are loaded.

mod file;
mod loader;
mod symbols;
mod takeover;

pub use file::Image;
pub(crate) use loader::{containing, program_holds_allocator};
pub use loader::{each, freeze, prepare, program_has_loader, program_path, thaw, working_directory};
pub use symbols::{definition, leads_to};
pub use takeover::{take_over_libc, watch_for_sandbox};
