//! Randomness: quick generators, each seeded now and then from an AES stream under the heap's key.

use rand_pcg::Pcg64Mcg;
use rand_pcg::rand_core::Rng;

use super::Purpose;
use crate::sys::atomic::{AtomicU64, AtomicUsize, Relaxed};
use crate::sys::{Baseline, MacKey, process};

/// Scales 32 random bits to a number below `bound`, or to 0 if that is 0.
#[inline(always)]
pub fn below(random: u32, bound: usize) -> usize {
    (random as usize * bound) >> 32
}

/// AES in counter mode. Each process has a stream of its own, though a forked child keeps the key.
#[derive(Default)]
pub struct Stream {
    lineage: AtomicU64,
    counter: AtomicUsize,
}

impl Stream {
    /// The next 128 bits.
    pub fn next(&self, key: &MacKey) -> [u64; 2] {
        // The number parts children that no fork handler has told. Lineages are random, so no two sums are alike.
        let number = process::facts().lineage.as_ref().map_or(0, |lineage| lineage.number());
        let lineage = self.lineage.load(Relaxed).wrapping_add(number);
        key.mac(Baseline, lineage, Purpose::Stream.label(self.counter.fetch_add(1, Relaxed)))
    }

    /// A newly seeded generator.
    pub fn generator(&self, key: &MacKey) -> Random {
        let [low, high] = self.next(key);
        Random(Pcg64Mcg::new(u128::from(low) | u128::from(high) << 64))
    }

    /// Call on both sides of a `fork`. Both draw the same number, which only the child makes its stream.
    /// This parts them even on a kernel that cannot number processes.
    pub fn fork(&self, key: &MacKey, in_child: bool) {
        let [lineage, _] = self.next(key);
        if in_child {
            self.lineage.store(lineage, Relaxed);
        }
    }
}

/// A generator that is quick, but predictable to one who sees enough of its output.
pub struct Random(Pcg64Mcg);

impl Random {
    /// Two draws of 32 bits.
    #[inline(always)]
    pub fn pair(&mut self) -> (u32, u32) {
        let bits = self.0.next_u64();
        (bits as u32, (bits >> 32) as u32)
    }

    /// A generator for the next batch of blocks.
    pub fn for_blocks(&mut self) -> BlockRng {
        BlockRng(self.0.next_u64() | 1)
    }

    /// A number below `bound`.
    pub fn below(&mut self, bound: usize) -> usize {
        below(self.pair().0, bound)
    }

    /// True `percent` times in a hundred.
    pub fn chance(&mut self, percent: usize) -> bool {
        self.below(100) < percent
    }
}

/// A generator that takes one multiplication. It is weaker still than [`Random`], so each serves one batch of blocks.
pub struct BlockRng(u64);

impl BlockRng {
    /// A multiplier with a good spectral score, from Steele and Vigna's tables.
    const MULTIPLIER: u64 = 0xf135_7aea_2e62_a9c5;

    /// Steps on, and answers with 32 bits for an offset. That uses the top 13 at most, which are the best.
    #[inline(always)]
    pub fn next_for_offset(&mut self) -> u32 {
        self.0 = self.0.wrapping_mul(Self::MULTIPLIER);
        (self.0 >> 32) as u32
    }

    /// 32 bits for a slot, from the same step. They lie below those that the offset uses.
    #[inline(always)]
    pub fn for_slot(&self) -> u32 {
        (self.0 >> 16) as u32
    }

    /// Steps on, for a slot alone.
    pub fn step(&mut self) -> &Self {
        self.next_for_offset();
        self
    }
}
