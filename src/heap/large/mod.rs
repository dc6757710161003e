//! Large blocks: each between guards, at a random offset of up to a page, with a canary after it.

pub mod blocks;
pub mod body;
pub mod damage;
pub mod index;
pub mod page_cache;
pub mod quarantine;
pub mod record;
pub mod resize;
pub mod supply;
