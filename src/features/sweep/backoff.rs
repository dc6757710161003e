//! When an allocation that has failed is worth a sweep. A program that is out of memory for good may ask again and again, and
//! a sweep each time would stall it. So sweeps that do not help get only a small share of its time.

use core::ops::Range;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use s2alloc_inspect::wait::MILLISECOND;

/// One part in this many.
const SHARE: usize = 20;
/// They may be ahead of that share by this long, since a program may well drop a pointer and ask again at once.
const CREDIT: usize = 100 * MILLISECOND;
/// A sweep is due in any case once an eighth of the request has been freed since the last, within these bounds.
const WORTH_A_SWEEP: (usize, usize) = (256 << 10, 4 << 20);

/// What vain sweeps have cost. Threads that race here only shift the next sweep a little.
pub struct Backoff {
    /// The time at which they are no more than their share.
    paid_at: AtomicUsize,
    /// The bytes that had ever been freed at the last one.
    freed: AtomicUsize,
}

impl Backoff {
    /// There has been none yet.
    pub const fn new() -> Self {
        Self { paid_at: AtomicUsize::new(0), freed: AtomicUsize::new(0) }
    }

    /// Whether to sweep `now` for a request of `size` bytes, when so many have ever been `freed`.
    pub fn admits(&self, size: usize, freed: usize, now: usize) -> bool {
        let enough = (size / 8).clamp(WORTH_A_SWEEP.0, WORTH_A_SWEEP.1);
        self.paid_at.load(Relaxed) <= now + SHARE * CREDIT || freed.saturating_sub(self.freed.load(Relaxed)) >= enough
    }

    /// Notes a sweep that took this `time` and did not help.
    pub fn note_vain(&self, freed: usize, time: Range<usize>) {
        self.freed.store(freed, Relaxed);
        self.paid_at.store(self.paid_at.load(Relaxed).max(time.start) + SHARE * time.len(), Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn vain_sweeps_take_a_small_share_of_the_time_unless_much_is_freed() {
        const SWEEP: usize = 30 * MILLISECOND;
        let (backoff, mut now, mut sweeps) = (Backoff::new(), 0, 0);
        while now < 60_000 * MILLISECOND {
            if backoff.admits(1 << 20, 0, now) {
                backoff.note_vain(0, now..now + SWEEP);
                (now, sweeps) = (now + SWEEP, sweeps + 1);
            }
            now += MILLISECOND;
        }
        assert!((now / SHARE..=now / SHARE + CREDIT + SWEEP).contains(&(sweeps * SWEEP)), "{sweeps} sweeps");
        backoff.note_vain(0, now..now + SWEEP);
        assert!(!backoff.admits(1 << 20, 1000, now));
        assert!(backoff.admits(1 << 20, 1 << 20, now));
    }
}
