//! How much address space the heap may hold for no block, under limits that the program can lower at any time:
//! `RLIMIT_AS`, and after `mlockall`, `RLIMIT_MEMLOCK`.
//!
//! A seccomp filter need not allow the call that reads them. So the heap asks the kernel for several times what it wants to
//! hold, and gives that straight back. It does so seldom, since a request by another thread could fail at just that moment.

use super::policy::held_addresses;
use crate::sys::Reservation;

/// So much is held without asking.
const LEAST: usize = 256 << 10;
/// The kernel must have this many times as much to spare.
const MARGIN: usize = 8;
/// The frees after which it is asked again.
const RECHECK: usize = 64;
/// The same once it has refused, when asking is likelier to be in another thread's way.
const RECHECK_IF_LIMITED: usize = 1024;

/// What the kernel last had to spare.
#[derive(Default)]
pub struct Headroom {
    /// The bytes that may be held, if that is over [`LEAST`].
    granted: usize,
    /// Whether more were wanted.
    is_limited: bool,
    frees: usize,
}

impl Headroom {
    /// Counts a free after which `wanted` bytes would be held, and asks the kernel if that is due.
    pub fn note_free(&mut self, wanted: usize) {
        self.frees += 1;
        if self.frees >= if self.is_limited { RECHECK_IF_LIMITED } else { RECHECK } {
            self.ask(wanted);
        }
        self.make_sure_of(wanted);
    }

    /// Asks the kernel if `wanted` bytes are more than it has granted, unless it has refused that.
    pub fn make_sure_of(&mut self, wanted: usize) {
        if wanted > self.granted() && !self.is_limited {
            self.ask(wanted);
        }
    }

    /// Forgets what was granted, since the kernel has refused memory.
    pub fn note_refusal(&mut self) {
        *self = Self::default();
    }

    #[cold]
    fn ask(&mut self, wanted: usize) {
        let wanted = wanted.checked_next_power_of_two().unwrap_or(wanted);
        let mut granted = wanted;
        while granted > LEAST && !Reservation::is_possible(granted.saturating_mul(MARGIN)) {
            granted /= 2;
        }
        *self = Self { granted, is_limited: granted < wanted, frees: 0 };
    }

    fn granted(&self) -> usize {
        self.granted.max(LEAST)
    }

    /// The most bytes in the quarantine of large blocks.
    pub fn most_addresses(&self) -> usize {
        if self.is_limited { held_addresses().min(self.granted()) } else { held_addresses() }
    }

    /// The most bytes in the page cache, and in free large slots.
    pub fn most_pages(&self) -> usize {
        if self.is_limited { self.granted() / 2 } else { usize::MAX }
    }
}
