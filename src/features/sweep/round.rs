//! What the marker and the program's threads share, without a lock, during one round of marking.
//!
//! A thread that waits for the marker takes a seat, which tells where it stands. It then needs no
//! stopping, so a program with one busy thread is never interrupted.

use core::sync::atomic::AtomicBool;

use s2alloc_inspect::{ThreadPosition, task_id, wait};

use crate::sys::atomic::{Acquire, AtomicU32, AtomicUsize, Relaxed, Release};

/// Threads that find no seat are stopped like any other.
const SEATS: usize = 64;

/// The one round.
pub static ROUND: Round = Round {
    number: AtomicU32::new(0),
    calling: AtomicBool::new(false),
    cancelled: AtomicBool::new(false),
    taken: AtomicU32::new(0),
    seats: [const { [const { AtomicUsize::new(0) }; 3] }; SEATS],
    scanned: AtomicUsize::new(0),
};

/// The marker's progress, and the threads that wait for it. [`Self::open`] and [`Self::sit`] are called under the sweep's lock.
pub struct Round {
    /// Odd while the marker is at work.
    number: AtomicU32,
    /// Whether the marker is waiting for a thread of the program, to stop or to end the sweep.
    calling: AtomicBool,
    cancelled: AtomicBool,
    taken: AtomicU32,
    /// A thread's ID and position. Addresses are inverted, or a sweep would find them here.
    seats: [[AtomicUsize; 3]; SEATS],
    /// The bytes that the last round scanned, or zero if it was incomplete.
    scanned: AtomicUsize,
}

/// The promise to wait until a round is over.
#[must_use]
pub struct Waiter(u32);

impl Waiter {
    /// Keeps the promise.
    pub fn wait(self) {
        wait::for_change(&ROUND.number, self.0);
    }
}

impl Round {
    /// Starts a round.
    pub fn open(&self) {
        self.taken.store(0, Relaxed);
        self.calling.store(false, Relaxed);
        self.number.fetch_add(1, Release);
    }

    /// Ends the round, with the bytes scanned if it was complete.
    pub fn close(&self, scanned: Option<usize>) {
        self.scanned.store(scanned.map_or(0, |bytes| bytes.max(1)), Relaxed);
        self.calling.store(true, Relaxed);
        self.number.fetch_add(1, Release);
        wait::wake(&self.number);
    }

    /// Whether the marker is at work.
    pub fn is_open(&self) -> bool {
        self.number.load(Acquire) % 2 == 1
    }

    /// What the last round was closed with.
    pub fn scanned(&self) -> Option<usize> {
        Some(self.scanned.load(Relaxed)).filter(|&bytes| bytes != 0)
    }

    /// Whether the marker is waiting for a thread of the program.
    #[inline]
    pub fn is_calling(&self) -> bool {
        self.calling.load(Relaxed)
    }

    /// Notes that the last round has been dealt with.
    pub fn answer(&self) {
        self.calling.store(false, Relaxed);
    }

    /// Waits up to `nanoseconds` for a thread to take a seat, and tells whether one has.
    pub fn call(&self, nanoseconds: usize) -> bool {
        self.calling.store(true, Relaxed);
        wait::briefly(&self.taken, 0, nanoseconds);
        self.taken.load(Relaxed) != 0
    }

    /// Seats this thread, if the round is still open. It must run none of the program's code until it has waited.
    pub fn sit(&self, position: ThreadPosition) -> Option<Waiter> {
        let number = Some(self.number.load(Acquire)).filter(|number| number % 2 == 1)?;
        let taken = self.taken.load(Relaxed);
        if let Some(seat) = self.seats.get(taken as usize) {
            for (word, value) in seat.iter().zip([task_id(), !position.stack, !position.control_block]) {
                word.store(value, Relaxed);
            }
            self.taken.store(taken + 1, Release);
            wait::wake(&self.taken);
        }
        Some(Waiter(number))
    }

    /// Where a thread stands, if it has a seat.
    pub fn position_of(&self, id: usize) -> Option<ThreadPosition> {
        let mut seats = self.seats.iter().take(self.taken.load(Acquire) as usize);
        let [_, stack, control_block] = seats.find(|seat| seat[0].load(Relaxed) == id)?;
        Some(ThreadPosition { stack: !stack.load(Relaxed), control_block: !control_block.load(Relaxed) })
    }

    /// Makes this round fail soon, and lets no other start.
    pub fn cancel(&self) {
        self.cancelled.store(true, Relaxed);
        wait::wake(&self.taken);
    }

    /// Whether [`Self::cancel`] has been called.
    pub fn is_cancelled(&self) -> bool {
        self.cancelled.load(Relaxed)
    }
}
