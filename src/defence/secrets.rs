//! A heap's key and random stream, and generators that go back to that stream for a new seed.

use super::random::{BlockRng, Random, Stream};
use crate::sys::MacKey;

/// A generator makes at most about this many draws on one seed.
pub const RESEED: usize = 1 << 14;

/// What all of a heap's canaries and random choices come from.
pub struct Secrets {
    /// The key.
    pub key: &'static MacKey,
    stream: Stream,
}

impl Secrets {
    /// The secrets under `key`.
    pub fn new(key: &'static MacKey) -> Self {
        Self { key, stream: Stream::default() }
    }

    /// Bits straight from the cipher, for choices that are rare.
    pub fn draw(&self) -> u32 {
        self.stream.next(self.key)[0] as u32
    }

    /// A newly seeded generator, for a run of choices.
    pub fn random(&self) -> Random {
        self.stream.generator(self.key)
    }

    /// See [`Stream::fork`].
    pub fn fork(&self, in_child: bool) {
        self.stream.fork(self.key, in_child);
    }
}

/// What the hot path needs of the secrets. Each thread has its own.
pub struct ThreadSecrets {
    /// The heap's key.
    pub key: &'static MacKey,
    /// It draws blocks' slots and offsets, and is replaced whenever a bin is refilled.
    pub rng: BlockRng,
}

/// A generator with a countdown to its next seed.
pub struct Generator {
    /// Drawn from directly only for what [`Self::reserve`] has counted.
    pub random: Random,
    left: usize,
}

impl Generator {
    /// A newly seeded one.
    pub fn new(secrets: &Secrets) -> Self {
        Self { random: secrets.random(), left: RESEED }
    }

    /// Counts `draws` that are about to be made, and first takes a new seed if that is due.
    #[inline]
    pub fn reserve(&mut self, secrets: &Secrets, draws: usize) -> &mut Random {
        if self.left < draws {
            *self = Self::new(secrets);
        }
        self.left = self.left.saturating_sub(draws);
        &mut self.random
    }
}
