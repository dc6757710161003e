//! Walks up the running thread's stack.

use super::mix;
use super::site::{Role, Site, Sites};
use crate::sys::stack::{Memory, Registers};

/// The frames that are kept. An unoptimized Rust or C++ container takes a dozen to reach `malloc`.
pub const DEPTH: usize = 20;
/// The frames that are walked, those that are left out included.
const STEPS: usize = DEPTH + 48;

/// The innermost frames of a stack.
pub struct Walk {
    frames: [Option<&'static Site>; DEPTH],
    len: usize,
    hash: u64,
}

impl Walk {
    pub const EMPTY: Self = Self { frames: [None; DEPTH], len: 0, hash: 0 };

    pub fn frames(&self) -> &[Option<&'static Site>] {
        &self.frames[..self.len]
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
        let mut memory = Memory::new();
        let mut frame = Registers::here();
        let (mut len, mut hash) = (0, 0);
        let mut callee = None;
        let mut in_observer = false;
        for _ in 0..STEPS {
            let site = sites.get(frame.pc, callee);
            let caller = match site {
                Some(site) if site.role != Role::SignalReturn => {
                    if site.role == Role::Observer {
                        (len, hash, in_observer) = (0, 0, true);
                    } else if site.role != Role::Allocator && callee.is_some() && !in_observer {
                        self.frames[len] = Some(site);
                        (len, hash) = (len + 1, Self::extend(hash, site));
                        if len == DEPTH {
                            break;
                        }
                    }
                    callee = Some(site);
                    site.rule.as_ref().and_then(|rule| rule.step(frame, &mut memory))
                }
                // An emulator's signal return lies in no module.
                _ if site.is_some() || Memory::new().is_signal_return(frame.pc.wrapping_add(1)) => {
                    in_observer = false;
                    Memory::new().interrupted(frame.sp)
                }
                _ => None,
            };
            let Some(caller) = caller else { break };
            frame = caller;
        }
        (self.len, self.hash) = (len, hash);
    }
}
