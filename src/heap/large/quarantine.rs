//! The addresses of freed large blocks, which stay inaccessible for a while.

use arrayvec::ArrayVec;

use super::record::Large;
use crate::defence::secrets::Secrets;

/// The most blocks in quarantine.
const BLOCKS: usize = 128;

/// Records, oldest first.
#[derive(Default)]
pub struct AddressQuarantine {
    blocks: ArrayVec<&'static Large, BLOCKS>,
    bytes: usize,
}

impl AddressQuarantine {
    /// The bytes of their addresses.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Takes in a block, or else answers with one that must make way first, so that it has no more than `most` bytes.
    pub fn admit(&mut self, large: &'static Large, most: usize, secrets: &Secrets) -> Option<&'static Large> {
        if !self.blocks.is_empty() && (self.blocks.is_full() || self.bytes + large.range().len() > most) {
            return self.evict(secrets);
        }
        self.blocks.push(large);
        self.bytes += large.range().len();
        None
    }

    /// Takes one block at random from the older half.
    pub fn evict(&mut self, secrets: &Secrets) -> Option<&'static Large> {
        let large = self.blocks.pop_at(crate::defence::random::below(secrets.draw(), self.blocks.len() / 2))?;
        self.bytes -= large.range().len();
        Some(large)
    }
}
