//! Keeps one mistake from being reported twice: at the access, and again when its damage is found.

use crate::report::{Detail, Fault, Kind};
use crate::sys::atomic::{AtomicUsize, Relaxed};

/// Added to a block's address if the access was a write.
const WRITTEN: usize = 1;

/// The latest blocks with an access that has been reported, by a hash of their addresses.
#[derive(Default)]
pub struct Excuses([AtomicUsize; 31]);

impl Excuses {
    fn place(&self, block: usize) -> &AtomicUsize {
        &self.0[block % self.0.len()]
    }

    /// Whether an access to the block at this address has been reported.
    pub fn has(&self, block: usize) -> bool {
        self.place(block).load(Relaxed) & !WRITTEN == block
    }

    /// Forgets the block that was at this address.
    #[inline]
    pub fn forget(&self, block: usize) {
        if self.has(block) {
            self.place(block).store(0, Relaxed);
        }
    }

    /// Whether `fault` is only the damage of a write that has been reported. If it is an access, it is noted.
    pub fn cover(&self, fault: &Fault) -> bool {
        let Some(block) = fault.block.map(|block| block.address) else { return false };
        let written = match fault.detail {
            Detail::Changed(_) if matches!(fault.kind, Kind::Overflow | Kind::WriteAfterFree) => {
                return self.place(block).compare_exchange(block + WRITTEN, block, Relaxed, Relaxed).is_ok();
            }
            Detail::Write(_) | Detail::Touched { is_write: Some(true), .. } => WRITTEN,
            Detail::Read(_) | Detail::Touched { .. } if !self.has(block) => 0,
            _ => return false,
        };
        self.place(block).store(block + written, Relaxed);
        false
    }
}
