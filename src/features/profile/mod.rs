//! Heap profiles: allocations are sampled by bytes, and charged to their stacks. `s2alloc profile` reads the accounts
//! from outside.
//!
//! Points fall on the bytes allocated as a Poisson process does, and each stands for the mean distance between them. So
//! the estimate for any block is unbiased, whatever its size and whatever came before it.

use super::side_table::{SideTable, coordinates};
use super::trace;
use crate::defence::secrets::Secrets;
use crate::heap::lookup::Location;
use crate::heap::small::class::LARGEST_SMALL;
use crate::options::{Key, Options};
use crate::report::StackId;
use crate::sys::atomic::{Acquire, AtomicUsize, Relaxed, Release};
use crate::sys::{Link, meta};

/// The mean bytes between samples, or zero; and the address of the newest account, or zero.
pub static ACCOUNTS: [AtomicUsize; 2] = [const { AtomicUsize::new(0) }; 2];

/// An account is words: the address of an older one; the bytes and the blocks ever allocated; the same for those freed; a
/// depth; and for each frame, the address of its module's description and an offset.
type Account = &'static [AtomicUsize];
const ALLOCATED: usize = 1;
const FREED: usize = 3;
const DEPTH: usize = 5;
/// Blocks are counted in these parts.
const PARTS: usize = 1024;
/// Distances are whole bytes, which would bias a shorter mean.
const SHORTEST_MEAN: usize = 64;

/// A live block that has been sampled. Those of one sub-bag or large record are in a list, and serve again.
struct Sample {
    /// One more than the block's index, or zero.
    place: AtomicUsize,
    account: Link<Account>,
    estimates: [AtomicUsize; 2],
    next: Option<&'static Sample>,
}

/// One heap's profile.
pub struct Profile {
    mean: usize,
    by_stack: SideTable<Account>,
    samples: SideTable<Link<Sample>>,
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

fn open_account(stack: StackId) -> Option<Account> {
    let depth = trace::outside_view(stack).count();
    let mut words = [0; DEPTH].into_iter().chain([depth]).chain(trace::outside_view(stack).flatten());
    let account = &*meta::fill(DEPTH + 1 + 2 * depth, |_| AtomicUsize::new(words.next().unwrap_or(0)))?;
    let _ = ACCOUNTS[1].fetch_update(Release, Acquire, |older| {
        account[0].store(older, Relaxed);
        Some(account.as_ptr().addr())
    });
    Some(account)
}

impl Profile {
    /// The one that the options ask for, if any.
    pub fn new(options: &Options) -> Option<Self> {
        let (mean, (by_stack, samples)) = (options.get(Key::HeapProfile).max(SHORTEST_MEAN), Default::default());
        options.is_on(Key::HeapProfile).then_some(Self { mean, by_stack, samples })
    }

    /// Tells a reader outside that there is a profile.
    pub fn publish(&self) {
        ACCOUNTS[0].store(self.mean, Relaxed);
    }

    /// The bytes until the next point.
    pub fn countdown(&self, secrets: &Secrets) -> usize {
        exponential(self.mean, secrets)
    }

    /// Counts a block, and answers with the bytes that it stands for; none unless it is sampled. The process has no
    /// memory, so a thread that has no `countdown` loses nothing by starting a new one.
    pub fn weigh(&self, secrets: &Secrets, countdown: Option<&mut usize>, size: usize) -> usize {
        // No lane takes a large block, and one lets a block of 16 means pass only once in nine million times.
        if size >= self.mean && size > LARGEST_SMALL.min(16 * self.mean) {
            return size;
        }
        let mut fresh = None;
        let left = countdown.unwrap_or_else(|| fresh.insert(self.countdown(secrets)));
        let (mut rest, mut points) = (size, 0);
        while rest > *left {
            (rest, points) = (rest - *left, points + 1);
            *left = self.countdown(secrets);
        }
        *left -= rest;
        points * self.mean
    }

    /// Charges `bytes` to a stack, for the new block of `size` bytes at `location`. Without memory for that, it is not counted.
    #[cold]
    pub fn charge(&self, location: Location, size: usize, bytes: usize, stack: StackId) -> Option<()> {
        let (number, index, _) = coordinates(location);
        let account = self.by_stack.get_or_make(stack.0 as usize, || open_account(stack))?;
        let list = self.samples.get_or_make(number, || Some(Link::new()))?;
        let claim = |sample: &&Sample| sample.place.compare_exchange(0, index + 1, Acquire, Relaxed).is_ok();
        let sample = loop {
            let first = list.get();
            if let Some(sample) = core::iter::successors(first, |sample| sample.next).find(claim) {
                break sample;
            }
            let (place, account, estimates) = Default::default();
            list.replace(first, Some(meta::place(Sample { place, account, estimates, next: first })?));
        };
        sample.account.set(Some(account));
        for (column, estimate) in [bytes, bytes.saturating_mul(PARTS) / size.max(1)].into_iter().enumerate() {
            sample.estimates[column].store(estimate, Relaxed);
            account[ALLOCATED + column].fetch_add(estimate, Relaxed);
        }
        // Its `free` then takes the general path.
        if let Location::Slot(slot) = location {
            slot.watch();
        }
        Some(())
    }

    /// Credits the block at `location` to its stack as freed, if it was sampled.
    pub fn credit(&self, location: Location) {
        let (number, index, _) = coordinates(location);
        let mut list = core::iter::successors(self.samples.get(number).and_then(Link::get), |sample| sample.next);
        if let Some(sample) = list.find(|sample| sample.place.load(Relaxed) == index + 1) {
            for (total, estimate) in sample.account.get().into_iter().flat_map(|it| &it[FREED..]).zip(&sample.estimates)
            {
                total.fetch_add(estimate.load(Relaxed), Relaxed);
            }
            sample.place.store(0, Release);
        }
    }
}
