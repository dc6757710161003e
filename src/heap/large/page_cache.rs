//! The pages of freed large blocks, at addresses that no block has had, kept for the next ones.
//!
//! Wiping a page costs a small part of faulting one in. The cache is small until sizes recur, and gives way when the heap
//! needs fresh pages for something else.

use core::cmp::Reverse;

use super::mapping::BlockMapping;
use crate::heap::space::policy;
use crate::sys::meta;

/// Each entry costs the process a mapping, and the search for a fit looks at all of them.
const ENTRIES: usize = 256;

/// Mappings without usable pages, and how many bytes of them have proved worth keeping.
#[derive(Default)]
pub struct PageCache {
    /// The first `count` are in use, oldest first. It grows when they all are.
    entries: &'static mut [Option<BlockMapping>],
    count: usize,
    bytes: usize,
    allowance: usize,
}

impl PageCache {
    /// The bytes that it has.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// The most that it may have while large blocks have `live` bytes.
    pub fn cap(&self, live: usize) -> usize {
        policy::PAGE_CACHE + self.allowance.min(policy::most_cache_allowance(live))
    }

    /// Notes a request for `len` bytes whose size recurs, which argues for keeping as many more.
    pub fn earn(&mut self, len: usize, live: usize) {
        self.allowance = self.allowance.saturating_add(len).min(policy::most_cache_allowance(live.saturating_add(len)));
    }

    /// Takes in a mapping, and answers with any that there is then no place for.
    pub fn put(&mut self, mapping: BlockMapping) -> Option<BlockMapping> {
        if self.count == self.entries.len()
            && self.count < ENTRIES
            && let Some(longer) = meta::fill((2 * self.count).max(8), |index| self.entries.get_mut(index)?.take())
        {
            self.entries = longer;
        }
        let oldest = if self.count == self.entries.len() { self.remove(0) } else { None };
        let Some(place) = self.entries.get_mut(self.count) else { return Some(mapping) };
        self.bytes += mapping.len();
        self.count += 1;
        *place = Some(mapping);
        oldest
    }

    /// Takes out the oldest mapping, if it has over `cap` bytes.
    pub fn take_excess(&mut self, cap: usize) -> Option<BlockMapping> {
        (self.bytes > cap).then(|| self.remove(0))?
    }

    /// Takes out the oldest mapping, if it has more than has proved useful and than must be `kept`. Each call shrinks the
    /// former by `fresh` bytes.
    pub fn give_way(&mut self, fresh: usize, kept: usize) -> Option<BlockMapping> {
        self.allowance = self.allowance.saturating_sub(fresh);
        self.take_excess(self.allowance.max(kept))
    }

    /// Whether a mapping of `held` bytes can serve for `len` as it is.
    pub fn fits(held: usize, len: usize) -> bool {
        held >= len && held - len <= policy::most_unused(len)
    }

    /// Takes out the mapping that fits `len` bytes best. If none fits, it is the nearest: a shorter one only if it
    /// `may_grow`, and none if it is far off, the size `recurs` and `cap` leaves room to keep one more mapping for that.
    pub fn take(&mut self, len: usize, cap: usize, recurs: bool, may_grow: bool) -> Option<BlockMapping> {
        let lens = self.entries[..self.count].iter().flatten().map(BlockMapping::len).enumerate();
        // Of two that are alike, the newer is likelier to be in the CPU's cache.
        let misfit = |&(index, held): &(usize, usize)| (!Self::fits(held, len), held.abs_diff(len), Reverse(index));
        let (index, held) = lens.filter(|&(_, held)| may_grow || held >= len).min_by_key(misfit)?;
        let is_near = held < len && len - held <= policy::most_unused(held);
        let is_worth_another = recurs && !is_near && self.bytes.saturating_add(len) <= cap;
        (Self::fits(held, len) || !is_worth_another).then(|| self.remove(index))?
    }

    fn remove(&mut self, index: usize) -> Option<BlockMapping> {
        let mapping = self.entries.get_mut(index)?.take()?;
        self.entries[index..self.count].rotate_left(1);
        self.count -= 1;
        self.bytes -= mapping.len();
        Some(mapping)
    }
}
