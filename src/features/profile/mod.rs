//! Heap profiles: allocations are sampled by bytes, and charged to their stacks.
//!
//! Points fall on the bytes allocated as a Poisson process does, and each stands for the mean distance between them. So
//! the estimate for any block is unbiased, whatever its size and whatever came before it.

mod accounts;
pub mod at_end;
mod pprof;

use s2alloc_inspect::wait::{self, MILLISECOND};

pub use accounts::ACCOUNTS;
use accounts::{Account, Accounts, PARTS};

use super::side_table::{SideTable, coordinates};
use crate::defence::secrets::Secrets;
use crate::heap::lookup::Location;
use crate::heap::small::class::LARGEST_SMALL;
use crate::options::{Key, Options};
use crate::report::StackId;
use crate::sys::atomic::{Acquire, AtomicU64, AtomicUsize, Relaxed, Release};
use crate::sys::{Link, meta};

/// The mean that stands for every block.
pub const EVERY_BLOCK: usize = 1;
/// Distances are whole bytes, which would bias a shorter mean. So below this every block is sampled.
const SHORTEST_MEAN: usize = 64;
const LONGEST_MEAN: usize = 1 << 30;
/// With a mean of up to this, a sub-bag has a list of samples for each slot, and otherwise one.
const DENSE: usize = 4096;
/// A block that is freed within so many nanoseconds is short-lived.
const MOMENT: u64 = MILLISECOND as u64;

/// A live block that has been sampled. It stays in its list, and serves again.
#[derive(Default)]
struct Sample {
    /// One more than the block's index, or zero.
    place: AtomicUsize,
    account: Link<Account>,
    estimate: [AtomicUsize; 2],
    /// When it was allocated, if [`at_end`] is to tell.
    born: AtomicU64,
    next: Option<&'static Sample>,
}

/// One heap's profile. While nothing has been sampled it takes no memory.
#[derive(Default)]
pub struct Profile {
    /// It is zero while no new block is sampled.
    mean: AtomicUsize,
    /// How often that has changed. A thread compares this with its own copy at each refill.
    changes: AtomicUsize,
    /// Samples from before this time are a parent process's.
    since: AtomicU64,
    accounts: Accounts,
    by_stack: SideTable<&'static Account>,
    samples: SideTable<&'static [Link<Sample>]>,
}

/// A draw from the exponential distribution, by von Neumann's method, which needs no floating point.
fn exponential(mean: usize, secrets: &Secrets) -> usize {
    let mut whole = 0;
    loop {
        let fraction = secrets.draw();
        let falling = core::iter::successors(Some(fraction), |&last| Some(secrets.draw()).filter(|&next| next < last));
        if falling.count() % 2 == 1 {
            return whole * mean + ((fraction as usize * mean) >> u32::BITS);
        }
        whole += 1;
    }
}

/// The time, if anyone will ask how long blocks have lived. A sandbox may forbid reading the clock.
fn now() -> u64 {
    if at_end::is_wanted() { wait::now() as u64 } else { 0 }
}

impl Profile {
    /// The one that the options ask for.
    pub fn new(options: &Options) -> Self {
        let profile = Self::default();
        profile.set_mean(options.get(Key::HeapProfile));
        profile
    }

    /// Samples new blocks at this mean distance in bytes, or with zero, none.
    pub fn set_mean(&self, bytes: usize) {
        self.mean
            .store(if (1..SHORTEST_MEAN).contains(&bytes) { EVERY_BLOCK } else { bytes.min(LONGEST_MEAN) }, Relaxed);
        self.changes.fetch_add(1, Release);
    }

    /// Tells a reader outside that there is a profile, if there is.
    pub fn publish(&self) {
        if let mean @ 1.. = self.mean() {
            ACCOUNTS[0].store(mean, Relaxed);
        }
    }

    #[inline(always)]
    pub fn mean(&self) -> usize {
        self.mean.load(Relaxed)
    }

    /// A number that changes after [`Self::mean`] has.
    #[inline(always)]
    pub fn changes(&self) -> usize {
        self.changes.load(Acquire)
    }

    /// The bytes until the next point.
    pub fn countdown(&self, secrets: &Secrets) -> usize {
        match self.mean() {
            0 => usize::MAX,
            mean => exponential(mean, secrets),
        }
    }

    /// Counts a block, and answers with the bytes that it stands for, if it is sampled. The process has no
    /// memory, so a thread that has no `countdown` loses nothing by starting a new one.
    #[inline]
    pub fn weigh(&self, secrets: &Secrets, countdown: Option<&mut usize>, size: usize) -> Option<usize> {
        let mean = Some(self.mean()).filter(|&mean| mean != 0)?;
        // No lane takes a large block, and one lets a block of 16 means pass only once in nine million times.
        if mean == EVERY_BLOCK || size >= mean && size > LARGEST_SMALL.min(16 * mean) {
            return Some(size);
        }
        let mut fresh = None;
        let left = countdown.unwrap_or_else(|| fresh.insert(exponential(mean, secrets)));
        let (mut rest, mut points) = (size, 0);
        while rest > *left {
            (rest, points) = (rest - *left, points + 1);
            *left = exponential(mean, secrets);
        }
        *left -= rest;
        (points != 0).then_some(points * mean)
    }

    /// Charges `bytes` to a stack, for the new block of `size` bytes at `location`. Without memory for that, it is not counted.
    #[cold]
    pub fn charge(&self, location: Location, size: usize, bytes: usize, stack: StackId) -> Option<()> {
        let (number, index, count) = coordinates(location);
        let account = *self.by_stack.get_or_make(stack.0 as usize, || self.accounts.open(stack))?;
        let make = || Some(&*meta::zeroed_slice(if self.mean() <= DENSE { count } else { 1 })?);
        let lists = self.samples.get_or_make(number, make)?;
        let list = &lists[index % lists.len()];
        let claim = |sample: &&Sample| sample.place.compare_exchange(0, index + 1, Acquire, Relaxed).is_ok();
        let sample = loop {
            let first = list.get();
            if let Some(sample) = core::iter::successors(first, |sample| sample.next).find(claim) {
                break sample;
            }
            list.replace(first, Some(meta::place(Sample { next: first, ..Sample::default() })?));
        };
        let estimate = [bytes, bytes.saturating_mul(PARTS).checked_div(size).unwrap_or(PARTS)];
        sample.account.set(Some(account));
        sample.estimate.iter().zip(estimate).for_each(|(word, value)| word.store(value, Relaxed));
        self.accounts.charge(account, estimate);
        sample.born.store(now(), Relaxed);
        // Its `free` then takes the general path.
        if let Location::Slot(slot) = location {
            slot.watch();
        }
        Some(())
    }

    /// Credits the block at `location` to its stack as freed, if it was sampled.
    #[inline]
    pub fn credit(&self, location: Location) -> Option<()> {
        let (number, index, _) = coordinates(location);
        let lists = self.samples.get(number)?;
        let mut list = core::iter::successors(lists[index % lists.len()].get(), |sample| sample.next);
        let sample = list.find(|sample| sample.place.load(Relaxed) == index + 1)?;
        let (born, estimate) = (sample.born.load(Relaxed), sample.estimate.each_ref().map(|word| word.load(Relaxed)));
        if let Some(account) = sample.account.get().filter(|_| born >= self.since.load(Relaxed)) {
            self.accounts.credit(account, estimate, born != 0 && now().wrapping_sub(born) < MOMENT);
        }
        sample.place.store(0, Release);
        Some(())
    }

    /// In the child of a fork that will write a profile of its own, leaves the parent's blocks to the parent.
    pub fn enter_child(&self) {
        if at_end::is_wanted() {
            self.since.store(now(), Relaxed);
            self.accounts.clear();
        }
    }
}
