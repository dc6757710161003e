//! `mismatch=on`: `malloc`, `new` and `new[]` must each be released by their own kind.

use super::side_table::PerBlock;
use crate::heap::lookup::Location;
use crate::report::{Block, Detail, Family, Fault, Kind};
use crate::sys::atomic::{AtomicU16, Relaxed};

/// The family of each live block. To the heap all are `malloc`'s, so an operator notes its own afterwards.
#[derive(Default)]
pub struct Families(PerBlock<AtomicU16>);

impl Families {
    /// Notes the family of a new block, and answers whether there was memory for that.
    pub fn note(&self, location: Location, family: Family) -> bool {
        self.0.make_at(location).map(|place| place.store(family as u16, Relaxed)).is_some()
    }

    /// Makes a block `malloc`'s again, and answers with the fault if it was not of the family that releases it.
    pub fn release(&self, location: Location, block: Block, by: Family) -> Option<Fault> {
        let noted = self.0.at(location).map_or(0, |place| place.swap(Family::Malloc as u16, Relaxed));
        let from = [Family::Malloc, Family::New, Family::Array].into_iter().nth(noted.into())?;
        (from != by)
            .then(|| Fault::new(Kind::MismatchedFree, block.address, Some(block)).with(Detail::Families(from, by)))
    }
}
