//! Keeps each distinct stack once, in bounded memory and without a lock.
//!
//! A stack is known by its 64-bit hash, so finding one that has been seen costs one cache line.

use super::site::Site;
use super::walk::Walk;
use crate::report::StackId;
use crate::sys::atomic::{Acquire, AtomicU64, AtomicUsize, Relaxed, Release};
use crate::sys::{Link, meta};

/// Once half of the places are taken, a new stack is cut to this depth, so that the rest last long.
pub const SHORT: usize = 6;

type Frames = &'static [Option<&'static Site>];

struct KeptStack {
    hash: u64,
    frames: Frames,
}

/// An open hash table. A stack's number is one more than its place.
pub struct Depot {
    hashes: &'static [AtomicU64],
    stacks: &'static [Link<KeptStack>],
    count: AtomicUsize,
}

impl Depot {
    /// A depot with `places`, a power of two. An eighth of them stay empty, so that searches are short.
    pub fn new(places: usize) -> Option<Self> {
        let (hashes, stacks) = (meta::zeroed_slice(places)?, meta::zeroed_slice(places)?);
        Some(Self { hashes, stacks, count: AtomicUsize::new(0) })
    }

    /// The place that holds `walk`, or else the empty one where it belongs.
    #[inline(always)]
    fn search(&self, walk: &Walk) -> Result<usize, usize> {
        let mut place = (walk.hash() >> 32) as usize;
        loop {
            place &= self.hashes.len() - 1;
            match self.hashes[place].load(Acquire) {
                0 => return Err(place),
                hash if hash == walk.hash() | 1 => return Ok(place),
                _ => place += 1,
            }
        }
    }

    /// The number of a stack that has been kept.
    #[inline(always)]
    pub fn find(&self, walk: &Walk) -> Option<StackId> {
        self.search(walk).ok().map(|place| StackId(place as u32 + 1))
    }

    /// Keeps a stack, or as much of it as there is room for. Also tells whether that is new.
    pub fn add(&self, walk: &mut Walk) -> Option<(StackId, bool)> {
        if self.count.load(Acquire) >= self.hashes.len() / 2 && self.find(walk).is_none() {
            walk.cut(SHORT);
        }
        loop {
            let place = match self.search(walk) {
                Ok(place) => return Some((StackId(place as u32 + 1), false)),
                Err(place) => place,
            };
            if self.count.load(Relaxed) >= self.hashes.len() / 8 * 7 {
                return None;
            }
            let frames = meta::fill(walk.frames().len(), |index| walk.frames()[index])?;
            let is_new =
                self.stacks[place].replace(None, Some(meta::place(KeptStack { hash: walk.hash() | 1, frames })?));
            // The hash comes last, so a number always has its frames. The loser of a race stores the
            // winner's, since after a fork the winner may be gone.
            self.hashes[place].store(self.stacks[place].get()?.hash, Release);
            if is_new {
                self.count.fetch_add(1, Release);
                return Some((StackId(place as u32 + 1), true));
            }
        }
    }

    /// A stack's frames, innermost first.
    pub fn frames(&self, stack: StackId) -> Frames {
        let place = (stack.0 as usize).wrapping_sub(1);
        self.stacks.get(place).and_then(Link::get).map_or(&[], |stack| stack.frames)
    }
}
