//! What has been charged to each stack. `s2alloc profile` reads these words from outside, so they keep their places.

use crate::features::trace;
use crate::report::StackId;
use crate::sys::atomic::{Acquire, AtomicUsize, Relaxed, Release};
use crate::sys::{Link, meta};

/// The last mean bytes between samples, or zero; and the address of the newest account's words, or zero.
pub static ACCOUNTS: [AtomicUsize; 2] = [const { AtomicUsize::new(0) }; 2];

/// Bytes, and blocks in [`PARTS`].
pub type Estimate = [usize; 2];
/// A sample stands for a fraction of a block, so blocks are counted in these parts.
pub const PARTS: usize = 1024;

const ALLOCATED: usize = 1;
const FREED: usize = 3;
const DEPTH: usize = 5;

/// One stack's figures.
pub struct Account {
    pub stack: StackId,
    /// The address of an older account's words; an estimate of all that was allocated; one of what was freed; a depth; and for
    /// each frame, the address of its module's description and an offset.
    words: &'static [AtomicUsize],
    /// What was freed within a moment.
    short_lived: [AtomicUsize; 2],
    /// What was live at the peak that has the number `peak`. At any later peak it was what it is now.
    at_peak: [AtomicUsize; 2],
    peak: AtomicUsize,
    older: Link<Account>,
}

/// Every account, and the most that they have held at once.
#[derive(Default)]
pub struct Accounts {
    newest: Link<Account>,
    live: AtomicUsize,
    most: AtomicUsize,
    /// How often that has risen.
    peaks: AtomicUsize,
}

fn read(words: &[AtomicUsize]) -> Estimate {
    [0, 1].map(|column| words[column].load(Relaxed))
}

fn add(words: &[AtomicUsize], estimate: Estimate) {
    words.iter().zip(estimate).for_each(|(word, more)| _ = word.fetch_add(more, Relaxed));
}

fn write(words: &[AtomicUsize], estimate: Estimate) {
    words.iter().zip(estimate).for_each(|(word, value)| word.store(value, Relaxed));
}

impl Account {
    fn live(&self) -> Estimate {
        let (freed, allocated) = (read(&self.words[FREED..]), read(&self.words[ALLOCATED..]));
        [0, 1].map(|column| allocated[column].saturating_sub(freed[column]))
    }
}

impl Accounts {
    /// A new one, which stays empty if it loses a race.
    pub fn open(&self, stack: StackId) -> Option<&'static Account> {
        let depth = trace::outside_view(stack).count();
        let mut values = [0; DEPTH].into_iter().chain([depth]).chain(trace::outside_view(stack).flatten());
        let words = &*meta::fill(DEPTH + 1 + 2 * depth, |_| AtomicUsize::new(values.next().unwrap_or(0)))?;
        let (short_lived, at_peak, peak, older) = Default::default();
        let account = &*meta::place(Account { stack, words, short_lived, at_peak, peak, older })?;
        let _ = ACCOUNTS[1].fetch_update(Release, Acquire, |older| {
            words[0].store(older, Relaxed);
            Some(words.as_ptr().addr())
        });
        loop {
            account.older.set(self.newest.get());
            if self.newest.replace(account.older.get(), Some(account)) {
                return Some(account);
            }
        }
    }

    pub fn all(&self) -> impl Iterator<Item = &'static Account> {
        core::iter::successors(self.newest.get(), |account| account.older.get())
    }

    /// Saves what an account held at the latest peak, before it changes. So a new peak need not visit every account.
    fn settle(&self, account: &Account) {
        let peaks = self.peaks.load(Relaxed);
        if account.peak.load(Relaxed) != peaks && account.peak.swap(peaks, Relaxed) != peaks {
            write(&account.at_peak, account.live());
        }
    }

    pub fn charge(&self, account: &Account, estimate: Estimate) {
        self.settle(account);
        add(&account.words[ALLOCATED..], estimate);
        let live = self.live.fetch_add(estimate[0], Relaxed).wrapping_add(estimate[0]);
        if live > self.most.load(Relaxed) && live > self.most.fetch_max(live, Relaxed) {
            self.peaks.fetch_add(1, Relaxed);
        }
    }

    pub fn credit(&self, account: &Account, estimate: Estimate, is_short_lived: bool) {
        self.settle(account);
        add(&account.words[FREED..], estimate);
        if is_short_lived {
            add(&account.short_lived, estimate);
        }
        self.live.fetch_sub(estimate[0], Relaxed);
    }

    /// What an account has allocated in all, what is live, what was at the peak, and what was short-lived.
    pub fn figures(&self, account: &Account) -> [Estimate; 4] {
        let is_settled = account.peak.load(Relaxed) == self.peaks.load(Relaxed);
        let at_peak = if is_settled { read(&account.at_peak) } else { account.live() };
        [read(&account.words[ALLOCATED..]), account.live(), at_peak, read(&account.short_lived)]
    }

    /// Sets every figure to zero. No other thread may be running.
    pub fn clear(&self) {
        for account in self.all() {
            let figures =
                [&account.words[ALLOCATED..], &account.words[FREED..], &account.at_peak, &account.short_lived];
            figures.into_iter().for_each(|words| write(words, [0; 2]));
        }
        [&self.live, &self.most].into_iter().for_each(|word| word.store(0, Relaxed));
    }
}
