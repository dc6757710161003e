//! Walks up the running thread's stack.

use arrayvec::ArrayVec;
use s2alloc_inspect::{Frame, with_frame};

use super::site::{Role, Site, Sites};
use crate::sys::mix;

/// The most that `stack_depth` can be.
const DEEPEST: usize = 256;
/// So many more are kept where the allocator is part of the program, until its own frames have been passed.
const OWN: usize = 32;
/// The most frames that are walked and left out.
const LEFT_OUT: usize = 64;

/// The innermost frames of a stack. One that has been cut ends with `None`.
#[derive(Clone, Default)]
pub struct Walk {
    frames: ArrayVec<Option<&'static Site>, { DEEPEST + OWN + 1 }>,
    hash: u64,
}

impl Walk {
    pub fn frames(&self) -> &[Option<&'static Site>] {
        &self.frames
    }

    pub fn sites(&self) -> impl Iterator<Item = &'static Site> {
        self.frames().iter().flatten().copied()
    }

    /// The first so many of `sites`.
    pub fn of(sites: impl Iterator<Item = &'static Site>) -> Self {
        let mut walk = Self { frames: sites.take(DEEPEST).map(Some).collect(), hash: 0 };
        walk.cut(DEEPEST);
        walk
    }

    pub fn hash(&self) -> u64 {
        self.hash
    }

    /// Keeps only the innermost `len` frames.
    pub fn cut(&mut self, len: usize) {
        let is_cut = self.frames.len() > len;
        self.frames.truncate(len);
        self.hash = self.sites().fold(0, Self::extend);
        if is_cut {
            self.mark_cut();
        }
    }

    fn mark_cut(&mut self) {
        self.frames.push(None);
        self.hash = mix(self.hash, 1);
    }

    /// A site is hashed by its own address, which tells apart two modules that were loaded in one place.
    #[inline(always)]
    fn extend(hash: u64, site: &Site) -> u64 {
        mix(hash, core::ptr::from_ref(site).addr())
    }

    /// Takes the frames from the caller of this function outwards. The stack ends at code that has
    /// no unwind table, such as a JIT compiler's.
    #[inline(always)]
    pub fn take(&mut self, sites: &Sites, depth: usize) {
        with_frame(
            #[inline(always)]
            |frame| self.take_from(frame, sites, depth),
        );
    }

    #[inline(always)]
    fn take_from(&mut self, mut frame: Frame, sites: &Sites, depth: usize) {
        let wanted = depth.clamp(1, DEEPEST);
        let mut depth = wanted + if sites.knows_allocator() { 0 } else { OWN };
        let mut hash = 0;
        let mut in_observer = false;
        // Whether no hook or handler of the program's lies within this frame.
        let mut is_innermost = true;
        let mut site = sites.get(frame.code(), None);
        for _ in 0..depth + LEFT_OUT {
            let Some(callee) = site else { break };
            let Some(()) = frame.step(&callee.rule) else { break };
            site = callee.usual_caller(frame.code().address());
            if site.is_none() {
                site = sites.get(frame.code(), Some(callee));
                match site {
                    Some(Site { role: Role::Observer, .. }) => {
                        self.frames.clear();
                        (hash, in_observer, is_innermost) = (0, true, true);
                    }
                    Some(Site { role: Role::Hook, .. }) => is_innermost = false,
                    Some(Site { role: Role::Entrance, .. }) if is_innermost => {
                        self.frames.clear();
                        (hash, depth) = (0, wanted);
                    }
                    Some(Site { role: Role::SignalReturn, .. }) | None => {
                        let Some(()) = frame.cross_signal(site.map(|site| &site.rule)) else { break };
                        (is_innermost, in_observer) = (is_innermost && in_observer, false);
                        site = sites.get(frame.code(), None);
                    }
                    Some(caller) => callee.meet(caller),
                }
            }
            if let Some(shown) =
                site.filter(|site| !matches!(site.role, Role::Allocator | Role::Entrance) && !in_observer)
            {
                if self.frames.len() == depth {
                    self.hash = hash;
                    return self.mark_cut();
                }
                self.frames.push(site);
                hash = Self::extend(hash, shown);
            }
        }
        self.hash = hash;
    }
}
