//! The pages of freed large blocks, at addresses that no block has had, kept for the next ones.
//!
//! Wiping a page costs a small part of faulting one in. The cache is small until it proves useful,
//! and gives way when the heap needs fresh pages for something else.

use super::body::Body;
use crate::heap::space::policy::{ALLOWANCE, PAGE_CACHE};
use crate::sys::meta;

const ENTRIES: usize = 48;

/// Bodies without usable pages, and how many bytes of them have proved worth keeping.
pub struct PageCache {
    /// Oldest first.
    bodies: &'static mut [Option<Body>],
    count: usize,
    /// The bytes held.
    pub bytes: usize,
    allowance: usize,
    /// The bytes that were lately turned away or pushed out.
    missed: usize,
}

impl PageCache {
    /// An empty cache.
    pub fn new() -> Option<Self> {
        Some(Self { bodies: meta::fill(ENTRIES, |_| None)?, count: 0, bytes: 0, allowance: 0, missed: 0 })
    }

    /// Whether a body of `len` bytes is worth moving here.
    pub fn wants(&mut self, len: usize) -> bool {
        let wanted = len <= PAGE_CACHE + self.allowance;
        if !wanted && len <= ALLOWANCE {
            self.missed = len;
        }
        wanted
    }

    /// Takes in a body. The answer is one that has had to make way.
    pub fn put(&mut self, body: Body) -> Option<Body> {
        let oldest = if self.count == ENTRIES { self.remove(0) } else { None };
        self.bytes += body.pages().len();
        self.bodies[self.count] = Some(body);
        self.count += 1;
        oldest
    }

    /// The oldest body, while there are too many bytes.
    pub fn excess(&mut self) -> Option<Body> {
        let body = (self.bytes > PAGE_CACHE + self.allowance).then(|| self.remove(0))??;
        self.missed = body.pages().len();
        Some(body)
    }

    /// The oldest body, if it is more than has proved useful. Each call shrinks that by `fresh` bytes.
    pub fn give_way(&mut self, fresh: usize) -> Option<Body> {
        self.allowance = self.allowance.saturating_sub(fresh);
        (self.bytes > self.allowance).then(|| self.remove(0))?
    }

    /// The body that best suits `len` bytes: one that is long enough and at most twice that, or else
    /// the nearest, unless the cache has earned the right to keep it for a better use.
    pub fn take(&mut self, len: usize) -> Option<Body> {
        let lens = self.bodies.iter().flatten().map(|body| body.pages().len()).enumerate();
        let misfit = |held: usize| (!(len..=len.saturating_mul(2)).contains(&held), held.abs_diff(len));
        let best = lens.min_by_key(|&(_, held)| misfit(held));
        let missed = core::mem::take(&mut self.missed);
        let earned = if (len / 2..=len.saturating_mul(2)).contains(&missed) {
            len
        } else {
            best.map_or(0, |(_, held)| held.min(len) / 8)
        };
        self.allowance = (self.allowance + earned).min(ALLOWANCE);
        let (index, held) = best?;
        (!misfit(held).0 || self.bytes + len > self.allowance).then(|| self.remove(index))?
    }

    fn remove(&mut self, index: usize) -> Option<Body> {
        let body = self.bodies.get_mut(index)?.take()?;
        self.bodies[index..self.count].rotate_left(1);
        self.count -= 1;
        self.bytes -= body.pages().len();
        Some(body)
    }
}
