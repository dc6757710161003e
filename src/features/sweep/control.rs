//! The part of a sweep that the program's threads do: beginning it, waiting for it and ending it.
//!
//! Nobody waits for a round while holding the lock, and nobody but `stop` waits at all for a marker
//! that is still marking.

use s2alloc_inspect::{BareJobs, Doubt, SignalMask, ThreadPosition, Worker, wait};

use super::marker::{Manner, Marker};
use super::pace::{Load, Pace};
use super::round::ROUND;
use super::target::SweepTarget;
use crate::report::Entry;
use crate::sys::atomic::{AtomicUsize, Relaxed};
use crate::sys::process::{process_id, thread_id};
use crate::sys::{Guard, Lock};

/// The state of sweeping.
pub static CONTROL: Lock<Control> =
    Lock::new(Control { jobs: None, worker: None, begun: None, pace: Pace::new(), warned: false, forking: false });
/// The count of bytes ever freed at which [`look`] is next called.
pub static NEXT_LOOK: AtomicUsize = AtomicUsize::new(0);
/// Sweeps completed.
pub static SWEEPS: AtomicUsize = AtomicUsize::new(0);
/// Bytes that the last complete sweep left parked.
pub static HELD: AtomicUsize = AtomicUsize::new(0);
/// The bytes parked at which threads wait, as of the last look.
static CAP: AtomicUsize = AtomicUsize::new(usize::MAX);
/// The thread that is ending a sweep. A report from there may run a handler that calls the allocator.
static ENDER: AtomicUsize = AtomicUsize::new(0);
/// The process that sweeps, or zero before the first look.
static OWNER: AtomicUsize = AtomicUsize::new(0);

/// What the program's threads share about sweeping, under one lock.
pub struct Control {
    /// The right to start a marker.
    pub jobs: Option<BareJobs>,
    worker: Option<Worker<Marker>>,
    /// The bytes ever freed when the sweep began that has yet to be ended.
    begun: Option<usize>,
    pace: Pace,
    warned: bool,
    /// Set while fork handlers run, which may call the allocator.
    pub forking: bool,
}

fn load(target: &dyn SweepTarget) -> Load {
    Load { waiting: target.waiting(), live: target.live(), freed: target.freed(), threads: target.threads() }
}

/// Whether this is not the child of a `vfork`, or of a fork that ran no handlers. Neither has the
/// marker, and the first cannot see the threads that share its memory.
fn is_owner() -> bool {
    let process = process_id();
    OWNER.compare_exchange(0, process, Relaxed, Relaxed).err().is_none_or(|owner| owner == process)
}

/// A handler would run the program's code on a thread that counts as stopped, or fork a child that waits for no marker.
fn hold_signals() -> Option<SignalMask> {
    SignalMask::block_all_but_stop()
}

impl Control {
    fn warn(&mut self, target: &dyn SweepTarget, reason: &str) {
        if !core::mem::replace(&mut self.warned, true) {
            target.warn(format_args!("sweep: {reason}; freed memory is not reused until a sweep completes"));
        }
    }

    /// Sets the marker's memory aside. That must come long before the first sweep, which may be for want of memory.
    fn prepare(&mut self, target: &'static dyn SweepTarget) {
        if self.worker.is_none() {
            self.worker =
                self.jobs.and_then(|jobs| Worker::new(jobs, c"s2alloc-sweep", Marker::new(target)?, Marker::work));
        }
    }

    fn begin(&mut self, target: &'static dyn SweepTarget, manner: Manner) {
        self.prepare(target);
        self.begun = Some(target.freed());
        target.begin();
        if let Some(marker) = self.worker.as_mut().map(Worker::join) {
            (marker.manner, marker.doubt) = (manner, Doubt::NoThread);
        }
        ROUND.open();
        if !self.worker.as_mut().is_some_and(Worker::start) {
            ROUND.close(None);
        }
    }

    /// Ends the sweep, if its marking is over.
    fn end(&mut self, target: &dyn SweepTarget) {
        let Some(begun) = self.begun.take_if(|_| !ROUND.is_open()) else { return };
        ROUND.answer();
        let scanned = ROUND.scanned();
        ENDER.store(thread_id(), Relaxed);
        target.end(scanned.is_some(), Entry::Sweep.into());
        ENDER.store(0, Relaxed);
        let now = load(target);
        let held = now.waiting.saturating_sub(now.freed.saturating_sub(begun));
        self.pace.swept(held, scanned);
        NEXT_LOOK.store(now.freed, Relaxed);
        if scanned.is_some() {
            HELD.store(held, Relaxed);
            SWEEPS.fetch_add(1, Relaxed);
            return;
        }
        match self.worker.as_mut().map_or(Doubt::NoThread, |worker| worker.join().doubt) {
            Doubt::Cancelled => {}
            doubt => self.warn(target, doubt.reason()),
        }
    }

    /// Takes up work after a fork. The child drops a sweep that was under way.
    pub fn forked(&mut self, in_child: bool) {
        self.forking = false;
        if in_child && OWNER.load(Relaxed) != 0 {
            OWNER.store(process_id(), Relaxed);
            self.worker.take_if(|worker| worker.is_busy());
            self.begun = None;
            NEXT_LOOK.store(0, Relaxed);
            s2alloc_inspect::forget_threads();
            if ROUND.is_open() {
                ROUND.close(None);
            }
            ROUND.answer();
        }
    }
}

/// Waits for the marker, without the lock, and then ends the sweep unless another thread has. Signals are held.
fn see_out(
    control: Guard<'static, Control>,
    target: &dyn SweepTarget,
    position: ThreadPosition,
) -> Guard<'static, Control> {
    let seat = ROUND.sit(position);
    drop(control);
    if let Some(seat) = seat {
        seat.wait();
    }
    let mut control = CONTROL.lock();
    control.end(target);
    control
}

/// Does what is due.
#[inline(never)]
pub fn look(target: &'static dyn SweepTarget, position: ThreadPosition) {
    let must_wait = target.waiting() >= CAP.load(Relaxed) && ENDER.load(Relaxed) != thread_id();
    // Declared first, so that held signals arrive only once the lock is free.
    let _mask;
    let Some(mut control) = CONTROL.try_lock().or_else(|| must_wait.then(|| CONTROL.lock())) else { return };
    if control.forking || ROUND.is_cancelled() {
        return;
    }
    _mask = hold_signals();
    if !is_owner() {
        // A child of `vfork` is gone long before it has freed this much.
        if control.begun.is_none() && target.waiting() >= 2 * control.pace.cap(load(target)) {
            control.warn(target, "this process was forked without the fork handlers");
        }
        return;
    }
    control.prepare(target);
    control.end(target);
    let load = load(target);
    let cap = control.pace.cap(load);
    CAP.store(cap, Relaxed);
    if load.waiting < cap {
        NEXT_LOOK.store(control.pace.next_look(load), Relaxed);
    }
    let mut stops = false;
    if control.pace.should_start(load, wait::now()) && control.begun.is_none() {
        stops = control.pace.favours_stopping(load);
        control.begin(target, if stops { Manner::Stopped } else { Manner::Beside });
    }
    if control.begun.is_some() && (stops || ROUND.is_calling() || load.waiting >= cap) {
        see_out(control, target, position);
    }
}

/// Runs a sweep that begins after this call does, and tells whether it completed.
#[inline(never)]
pub fn sweep_now(target: &'static dyn SweepTarget, position: ThreadPosition) -> bool {
    let _mask = hold_signals();
    if !is_owner() {
        return false;
    }
    let mut control = CONTROL.lock();
    while control.begun.is_some() && !control.forking {
        control = see_out(control, target, position);
    }
    if control.forking || ROUND.is_cancelled() {
        return false;
    }
    let before = SWEEPS.load(Relaxed);
    control.begin(target, Manner::Exact);
    let mut control = see_out(control, target, position);
    if control.begun.is_none() {
        // The caller may count its threads next.
        control.worker.as_mut().map(Worker::join);
    }
    SWEEPS.load(Relaxed) != before
}

/// Cancels the sweep that is under way, and waits for its thread.
pub fn stop() {
    // A program that never swept makes no system call here.
    if OWNER.load(Relaxed) != 0 && !is_owner() {
        return;
    }
    ROUND.cancel();
    // Whoever holds the lock is still in our code, so this is no `dlclose`; and it may be this very
    // thread, with `exit` called by a signal handler.
    if let Some(worker) = CONTROL.try_lock().as_mut().and_then(|control| control.worker.as_mut()) {
        worker.join();
        s2alloc_inspect::drain();
    }
}
