//! When to sweep: once what is parked is worth a scan, in a lull if one comes soon enough.
//!
//! A sweep costs as much as there is memory to scan, so waiting for a fixed share of that keeps
//! the cost of each freed byte the same at every size of heap.

/// A sweep is due when the bytes parked since the last are this part of the memory to scan,
const SHARE: usize = 2;
/// and at least this many.
const LEAST: usize = 12 << 20;
/// It waits for a lull until this part of that has come on top.
const GRACE: usize = 2;
/// At this many times what is due, threads that free wait for the sweep to end.
const CAP: usize = 3;
/// The rate is sampled this many times while a sweep becomes due.
const SAMPLES: usize = 16;
/// The newest sample is this part of the recent mean.
const MEMORY: usize = 8;
/// Threads are stopped for a whole scan only of up to this many bytes,
const SHORT_SCAN: usize = 256 << 20;
/// if they are no more than this many,
const FEW_THREADS: usize = 2;
/// and if they free this many bytes in a millisecond. Below that sweeps are so rare that tracking costs little.
const BRISK: usize = 32 << 10;

/// The heap's figures at one moment.
#[derive(Clone, Copy)]
pub struct Load {
    /// Bytes parked.
    pub waiting: usize,
    /// Bytes in use.
    pub live: usize,
    /// Bytes ever parked.
    pub freed: usize,
    /// Threads that use the heap much.
    pub threads: usize,
}

/// What the timing of sweeps remembers.
pub struct Pace {
    /// Bytes that the last sweep could not free.
    held: usize,
    /// Bytes that it scanned, with zeros discounted.
    scanned: usize,
    /// Whether it was incomplete.
    failed: bool,
    /// The time and the bytes ever freed at the last sample.
    sample: (usize, usize),
    /// The recent mean of bytes freed in a millisecond.
    mean_rate: usize,
}

impl Pace {
    /// The pace before any sweep.
    pub const fn new() -> Self {
        Self { held: 0, scanned: 0, failed: false, sample: (0, 0), mean_rate: 0 }
    }

    fn due(&self, load: Load) -> usize {
        // What fails once mostly fails again, so each try waits for the bytes parked to double.
        let back_off = if self.failed { self.held } else { 0 };
        (load.live.max(self.scanned) / SHARE).max(LEAST).max(back_off)
    }

    fn fresh(&self, load: Load) -> usize {
        load.waiting.saturating_sub(self.held)
    }

    /// The count of bytes ever freed at which to look again.
    pub fn next_look(&self, load: Load) -> usize {
        load.freed + self.due(load) / SAMPLES
    }

    /// Samples the rate, and tells whether a sweep should start.
    pub fn should_start(&mut self, load: Load, now_ns: usize) -> bool {
        let (then, freed_then) = core::mem::replace(&mut self.sample, (now_ns, load.freed));
        let rate = load.freed.saturating_sub(freed_then).saturating_mul(1_000_000) / now_ns.saturating_sub(then).max(1);
        let is_lull = rate < self.mean_rate + self.mean_rate / 10;
        self.mean_rate = self.mean_rate - self.mean_rate / MEMORY + rate / MEMORY;
        let due = self.due(load);
        self.fresh(load) >= due + if is_lull { 0 } else { due / GRACE }
    }

    /// Whether the next sweep should stop the threads for its whole scan. Tracking their writes about doubles the work.
    pub fn favours_stopping(&self, load: Load) -> bool {
        load.live.max(self.scanned) <= SHORT_SCAN && load.threads <= FEW_THREADS && self.mean_rate >= BRISK
    }

    /// The bytes parked at which the program has outrun the sweep.
    pub fn cap(&self, load: Load) -> usize {
        self.held + self.due(load) * CAP
    }

    /// Notes what a sweep left parked and, if it was complete, how much it scanned.
    pub fn swept(&mut self, held: usize, scanned: Option<usize>) {
        (self.held, self.scanned, self.failed) = (held, scanned.unwrap_or(self.scanned), scanned.is_none());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: usize = 1 << 20;

    /// The bytes freed when a sweep starts, if step `n` of freeing takes `time(n)` nanoseconds.
    fn start(mut pace: Pace, live: usize, time: impl Fn(usize) -> usize) -> usize {
        let (mut load, mut now) = (Load { waiting: pace.held, live, freed: 0, threads: 1 }, 0);
        // A steady past, at one step in a millisecond.
        pace.mean_rate = pace.next_look(load);
        for step in 0.. {
            load.freed = pace.next_look(load);
            load.waiting = pace.held + load.freed;
            now += time(step);
            if pace.should_start(load, now) {
                break;
            }
        }
        load.freed
    }

    fn after(held: usize, scanned: Option<usize>) -> Pace {
        let mut pace = Pace::new();
        pace.swept(held, scanned);
        pace
    }

    #[test]
    fn at_a_steady_rate_a_sweep_starts_at_a_share_of_the_memory_to_scan() {
        for (pace, live, expected) in [
            (Pace::new(), 0, LEAST),
            (Pace::new(), 1024 * MIB, 512 * MIB),
            (after(0, Some(1024 * MIB)), MIB, 512 * MIB),
            (after(500 * MIB, Some(0)), MIB, LEAST),
            (after(512 * MIB, None), MIB, 512 * MIB),
        ] {
            assert_eq!(start(pace, live, |_| 1_000_000), expected);
        }
    }

    #[test]
    fn a_burst_puts_a_sweep_off_until_a_lull_or_until_the_quarantine_has_grown_by_half() {
        let quickening = |step: usize| 1_000_000 / (step + 1).pow(2);
        assert_eq!(start(Pace::new(), 512 * MIB, quickening), 384 * MIB);
        let lull_at_20 = |step| if step == 19 { 1_000_000 } else { quickening(step) };
        assert_eq!(start(Pace::new(), 512 * MIB, lull_at_20), 320 * MIB);
    }

    #[test]
    fn only_a_few_brisk_threads_with_little_memory_are_stopped_for_a_whole_scan() {
        for (live, scanned, threads, mean_rate, expected) in [
            (100 * MIB, 100 * MIB, 1, MIB, true),
            (1024 * MIB, 0, 1, MIB, false),
            (MIB, 1024 * MIB, 1, MIB, false),
            (100 * MIB, 100 * MIB, 8, MIB, false),
            (100 * MIB, 100 * MIB, 1, 1024, false),
        ] {
            let pace = Pace { mean_rate, ..after(0, Some(scanned)) };
            assert_eq!(pace.favours_stopping(Load { waiting: 0, live, freed: 0, threads }), expected);
        }
    }

    #[test]
    fn blocks_held_by_stale_pointers_do_not_count_towards_the_cap() {
        let load = Load { waiting: 100 * MIB, live: 0, freed: 0, threads: 1 };
        assert!(Pace::new().cap(load) < load.waiting);
        assert!(after(99 * MIB, Some(0)).cap(load) > load.waiting);
    }
}
