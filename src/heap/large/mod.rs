//! Large blocks: each in a mapping between two guards, at a random offset of up to a page, with a canary after it.
//!
//! What `free` does depends on the kind of mapping:
//!
//! | Kind | For | Its pages | Its addresses |
//! | --- | --- | --- | --- |
//! | Movable | Most blocks | Move to the page cache | Are sealed, wait in quarantine, and are unmapped |
//! | Packed | A context's blocks, and any once mappings are scarce | Are released | Are covered by a guard, wait in quarantine, and serve the same bucket again |
//! | A large slot, which is one of those | A size that the program churns | Are wiped where they are | Stay accessible, and are checked before they serve again |

pub mod blocks;
mod bucket;
pub mod damage;
mod disposal;
pub mod index;
mod mapping;
mod packed;
mod page_cache;
mod quarantine;
pub mod record;
mod resize;
mod slots;
pub mod supply;
