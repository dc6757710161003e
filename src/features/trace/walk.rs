//! Walks up the running thread's stack.

use s2alloc_inspect::{Frame, with_frame};

use super::site::{Role, Site, Sites};
use crate::sys::mix;

/// The frames that are kept. An unoptimized Rust or C++ container takes a dozen to reach `malloc`.
const DEPTH: usize = 20;
/// The same where the allocator is part of the program, so that its own frames cannot be left out.
pub const LINKED_DEPTH: usize = DEPTH + 12;
/// The frames that are walked, those that are left out included.
const STEPS: usize = 64;

/// The innermost frames of a stack.
pub struct Walk {
    frames: [Option<&'static Site>; LINKED_DEPTH],
    len: usize,
    hash: u64,
}

impl Walk {
    pub const EMPTY: Self = Self { frames: [None; LINKED_DEPTH], len: 0, hash: 0 };

    pub fn frames(&self) -> &[Option<&'static Site>] {
        &self.frames[..self.len]
    }

    pub fn sites(&self) -> impl Iterator<Item = &'static Site> {
        self.frames().iter().flatten().copied()
    }

    /// The first so many of `sites`.
    pub fn of(sites: impl Iterator<Item = &'static Site>) -> Self {
        let mut walk = Self::EMPTY;
        walk.len = walk.frames.iter_mut().zip(sites).map(|(frame, site)| *frame = Some(site)).count();
        walk.cut(DEPTH);
        walk
    }

    pub fn hash(&self) -> u64 {
        self.hash
    }

    /// Keeps only the innermost `len` frames.
    pub fn cut(&mut self, len: usize) {
        self.len = self.len.min(len);
        self.hash = self.frames().iter().flatten().fold(0, |hash, site| Self::extend(hash, site));
    }

    /// A site is hashed by its own address, which tells apart two modules that were loaded in one place.
    #[inline(always)]
    fn extend(hash: u64, site: &Site) -> u64 {
        mix(hash, core::ptr::from_ref(site).addr())
    }

    /// Takes the frames from the caller of this function outwards. The stack ends at code that has
    /// no unwind table, such as a JIT compiler's.
    #[inline(always)]
    pub fn take(&mut self, sites: &Sites) {
        with_frame(
            #[inline(always)]
            |frame| self.take_from(frame, sites),
        );
    }

    #[inline(always)]
    fn take_from(&mut self, mut frame: Frame, sites: &Sites) {
        let depth = if sites.knows_allocator() { DEPTH } else { LINKED_DEPTH };
        let (mut len, mut hash) = (0, 0);
        let mut in_observer = false;
        let mut site = sites.get(frame.code(), None);
        for _ in 0..STEPS {
            let Some(callee) = site else { break };
            let Some(()) = frame.step(&callee.rule) else { break };
            site = callee.usual_caller(frame.code().address());
            if site.is_none() {
                site = sites.get(frame.code(), Some(callee));
                match site {
                    Some(Site { role: Role::Observer, .. }) => (len, hash, in_observer) = (0, 0, true),
                    Some(Site { role: Role::SignalReturn, .. }) | None => {
                        let Some(()) = frame.cross_signal(site.map(|site| &site.rule)) else { break };
                        in_observer = false;
                        site = sites.get(frame.code(), None);
                    }
                    Some(caller) => callee.meet(caller),
                }
            }
            if let Some(shown) = site.filter(|site| site.role != Role::Allocator && !in_observer) {
                self.frames[len] = site;
                (len, hash) = (len + 1, Self::extend(hash, shown));
                if len == depth {
                    break;
                }
            }
        }
        (self.len, self.hash) = (len, hash);
    }
}
