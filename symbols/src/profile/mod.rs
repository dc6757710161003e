//! Heap profiles: from the sampler's accounts, by way of stacks with names, to pprof's format.

mod ledger;
mod pprof;
pub mod proto;
mod stacks;

use std::os::unix::ffi::OsStrExt;
use std::time::SystemTime;

pub use ledger::{Account, Estimate, Figures, Ledger, Module};
pub use pprof::encode;
pub use stacks::{NOT_KEPT, Stack, Stacks};

use crate::{Place, Symbols, own_place};

/// Each module gets so many made-up addresses, so that a profile does not tell where the process has anything.
const MODULE_LEN: u64 = 1 << 40;

/// Makes the profile that this process's allocator has written into one that needs no other file.
pub fn with_names(bare: &[u8]) -> Option<Vec<u8>> {
    let mut ledger = Ledger::default();
    ledger.add_bare(bare)?;
    let locate = |Module { path, build_id }: &Module| match build_id {
        Some(id) => own_place(path.as_os_str().as_bytes(), id.clone(), 0),
        None => Place { module: path.clone(), edition: None, offset: 0 },
    };
    let stacks = Stacks::name(&ledger, locate, &mut Symbols::new(Vec::new()));
    encode(&ledger, &stacks, SystemTime::now()).ok()
}
