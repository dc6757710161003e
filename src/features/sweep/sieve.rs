//! A quick test that lets through every word that points into a set of ranges, and few others.
//!
//! Most pointers are to live blocks, and looking one up in the heap's records takes a chain of cache
//! misses. The sieve takes one load, with no branch: it has a bit for each 16 bytes of address
//! space, which is folded over until it fits.

use core::ops::Range;

use crate::sys::atomic::{AtomicU64, AtomicUsize, Relaxed};
use crate::sys::bits::ones;
use crate::sys::{Link, Tuned, meta};

const GRANULE: usize = 16;
/// The bytes that one word of bits stands for.
const STRIP: usize = 64 * GRANULE;
/// Tags lie above these bits.
const ADDRESS: usize = (1 << 48) - 1;
/// Words are tested this many at a time, and those that pass are then handed on.
const BATCH: usize = 256;

/// A set of addresses. One thread fills it; others may use it afterwards.
#[derive(Default)]
pub struct Sieve {
    /// A power of two of words. With none, for want of memory, only the bounds are tested.
    bits: Link<&'static [AtomicU64]>,
    lowest: AtomicUsize,
    highest: AtomicUsize,
}

impl Sieve {
    fn bits(&self) -> &[AtomicU64] {
        static FULL: [AtomicU64; 1] = [AtomicU64::new(u64::MAX)];
        self.bits.get().map_or(&FULL, |bits| bits)
    }

    /// Empties the set, and sizes it for a heap of about `bytes`.
    pub fn reset(&self, bytes: usize) {
        let wanted = (bytes / STRIP).max(1 << 12).next_power_of_two();
        let larger = (self.bits().len() < wanted).then(|| meta::place(&*meta::zeroed_slice(wanted)?)).flatten();
        match (larger, self.bits.get()) {
            (Some(larger), _) => self.bits.set(Some(larger)),
            (None, Some(bits)) => bits.iter().for_each(|word| word.store(0, Relaxed)),
            (None, None) => {}
        }
        self.lowest.store(usize::MAX, Relaxed);
        self.highest.store(0, Relaxed);
    }

    /// Adds addresses.
    pub fn add(&self, range: Range<usize>) {
        self.lowest.store(self.lowest.load(Relaxed).min(range.start), Relaxed);
        self.highest.store(self.highest.load(Relaxed).max(range.end), Relaxed);
        let bits = self.bits();
        let mut granule = range.start / GRANULE;
        let end = range.end.div_ceil(GRANULE).min(granule + 64 * bits.len());
        while granule < end {
            let count = (64 - granule % 64).min(end - granule);
            let word = &bits[(granule / 64) & (bits.len() - 1)];
            word.store(word.load(Relaxed) | u64::MAX >> (64 - count) << (granule % 64), Relaxed);
            granule += count;
        }
    }

    /// Calls `each` with the words that may be in the set, without their tags.
    #[inline]
    pub fn sift(&self, words: &[usize], mut each: impl FnMut(usize)) {
        let mut passed = [0; BATCH];
        for batch in words.chunks(BATCH) {
            let count = match Tuned::get() {
                Some(isa) => isa.run(
                    #[inline(always)]
                    || self.select(batch, &mut passed),
                ),
                None => self.select(batch, &mut passed),
            };
            passed[..count].iter().for_each(|&address| each(address));
        }
    }

    /// Copies the addresses in `batch` that pass, and answers with their number.
    #[inline(always)]
    fn select(&self, batch: &[usize], passed: &mut [usize; BATCH]) -> usize {
        let (bits, lowest, highest) = (self.bits(), self.lowest.load(Relaxed), self.highest.load(Relaxed));
        let (Some(last), true) = (bits.len().checked_sub(1), lowest < highest) else { return 0 };
        let mut count = 0;
        for words in batch.chunks(64) {
            // Most words are out of bounds. With signs in place of comparisons, this loop becomes vector code.
            let mut near = 0;
            for (index, word) in words.iter().enumerate() {
                let address = word & ADDRESS;
                near |= ((address.wrapping_sub(highest) & !address.wrapping_sub(lowest)) as u64 >> 63) << index;
            }
            for index in ones(near) {
                let address = words[index] & ADDRESS;
                passed[count % BATCH] = address;
                count += (bits[(address / STRIP) & last].load(Relaxed) >> (address / GRANULE % 64)) as usize & 1;
            }
        }
        count
    }
}

#[cfg(test)]
mod tests {
    use std::vec::Vec;

    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    fn sifted(sieve: &Sieve, words: &[usize]) -> Vec<usize> {
        let mut found = Vec::new();
        sieve.sift(words, |address| found.push(address));
        found
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(64))]

        #[test]
        fn every_address_in_the_set_passes_whatever_its_tag(
            ranges in vec((0..1usize << 40, 1..8usize << 20), 1..100),
            tag in 0..1usize << 16,
        ) {
            let sieve = Sieve::default();
            sieve.reset(0);
            ranges.iter().for_each(|&(start, len)| sieve.add(start..start + len));
            let inside: Vec<_> = ranges.iter().flat_map(|&(start, len)| [start, start + len / 2, start + len - 1]).collect();
            let tagged: Vec<_> = inside.iter().map(|address| address | tag << 48).collect();
            prop_assert_eq!(sifted(&sieve, &tagged), inside);
        }
    }

    #[test]
    fn neighbours_and_earlier_contents_do_not_pass() {
        let sieve = Sieve::default();
        sieve.reset(0);
        sieve.add(0x5000..0x9000);
        sieve.reset(0);
        sieve.add(0x53f0..0x5410);
        sieve.add(0x8000..0x8010);
        assert_eq!(
            sifted(&sieve, &[0, 0x53ef, 0x53f0, 0x540f, 0x5410, 0x7fff, 0x8000, 0x8010]),
            [0x53f0, 0x540f, 0x8000]
        );
    }
}
