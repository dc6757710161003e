//! Finding a large block from any address in its mapping, without a lock.

use core::ops::Range;

use super::mapping::SHORTEST;
use super::record::Large;
use crate::heap::space::bounds::Bounds;
use crate::sys::atomic::{AtomicBool, AtomicUsize, Relaxed};
use crate::sys::{AddressMap, Link, meta};

type FineMap = AddressMap<Large, { SHORTEST.ilog2() }>;
type CoarseMap = AddressMap<Large, 26>;

/// Every record, by address and in a chain.
pub struct Index {
    /// An entry names the block that covers the granule's first byte. Entries are never cleared, only overwritten.
    fine: FineMap,
    /// The same for mappings so long that the fine map would cost too much.
    coarse: CoarseMap,
    /// Whether some block may be in neither.
    incomplete: AtomicBool,
    /// No block has ever lain outside these.
    pub bounds: Bounds,
    newest: Link<Large>,
    /// The bytes at which blocks are found.
    pub mapped: AtomicUsize,
}

impl Index {
    /// No blocks yet.
    pub fn new() -> Option<&'static Self> {
        let (fine, coarse) = (AddressMap::new()?, AddressMap::new()?);
        Some(meta::place(Self {
            fine,
            coarse,
            incomplete: AtomicBool::new(false),
            bounds: Bounds::default(),
            newest: Link::new(),
            mapped: AtomicUsize::new(0),
        })?)
    }

    /// The block, live or in quarantine, whose mapping holds `address`.
    #[inline]
    pub fn find(&self, address: usize) -> Option<&'static Large> {
        self.bounds.contains(address).then(|| self.search(address))?
    }

    fn search(&self, address: usize) -> Option<&'static Large> {
        let holds = |large: &&Large| large.holds(address);
        let fine = |address| self.fine.get(address).filter(holds);
        let coarse = |address| self.coarse.get(address).filter(holds);
        let next = |granule| address.wrapping_add(granule);
        let mapped = fine(next(FineMap::GRANULE)).or_else(|| fine(address));
        let mapped = mapped.or_else(|| coarse(next(CoarseMap::GRANULE))).or_else(|| coarse(address));
        mapped.or_else(|| self.incomplete.load(Relaxed).then(|| self.every().find(holds))?)
    }

    /// Makes `large` the block that is found at these addresses. Without memory for the map, it is found by searching.
    pub(super) fn register(&self, large: &'static Large, range: Range<usize>) {
        self.mapped.fetch_add(range.len().wrapping_sub(large.range().len()), Relaxed);
        self.bounds.include(&range);
        large.set_range(range.clone());
        self.enter(large, range);
    }

    fn enter(&self, large: &'static Large, range: Range<usize>) {
        let entered = if range.len() < CoarseMap::GRANULE {
            self.fine.set(range, Some(large))
        } else {
            self.coarse.set(range, Some(large))
        };
        if entered.is_none() {
            self.incomplete.store(true, Relaxed);
        }
    }

    /// Makes `large` found only in its first `len` bytes. It is found there throughout.
    pub(super) fn shorten(&self, large: &'static Large, len: usize) {
        let range = large.range();
        self.mapped.fetch_sub(range.len() - len, Relaxed);
        // Its head may hold no granule of the coarse map.
        if range.len() >= CoarseMap::GRANULE {
            self.enter(large, range.start..range.start + len);
        }
        large.shorten(len);
    }

    /// Makes `large` found nowhere. This must come before its addresses are unmapped, when another block may get them.
    pub(super) fn forget(&self, large: &'static Large) {
        self.register(large, 0..0);
    }

    /// Makes a record. Only one thread at a time may.
    pub(super) fn add(&self, number: usize) -> Option<&'static Large> {
        let made = &*meta::place(Large::new(number, self.newest.get()))?;
        self.newest.set(Some(made));
        Some(made)
    }

    /// Every record, in use or not.
    pub fn every(&self) -> impl Iterator<Item = &'static Large> + use<> {
        core::iter::successors(self.newest.get(), |large| large.older)
    }

    /// The bytes at which blocks are found.
    pub fn mapped(&self) -> usize {
        self.mapped.load(Relaxed)
    }
}
