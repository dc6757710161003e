//! The real code under shuttle's schedulers; `.ci/model` runs it.
//!
//! Threads are coroutines that can change places at every atomic operation. Most schedules are
//! sampled from a fixed seed, not exhausted. Every operation is sequentially consistent here, so a
//! memory ordering that is too weak goes unseen.

pub mod atomic;
#[allow(unsafe_code)]
mod blocks;
mod cells;
mod cut_in;
mod heap;
mod sys;

use core::cell::{Cell, RefCell};
use core::sync::atomic::Ordering::Relaxed;
use core::time::Duration;
use std::sync::{Arc, Mutex, PoisonError};
use std::thread_local;
use std::vec::Vec;

use ::shuttle::scheduler::{PctScheduler, RandomScheduler, Scheduler};
use ::shuttle::sync::mpsc::{Sender, channel};
use ::shuttle::{Config, FailurePersistence, Runner, thread};

use cut_in::CutIn;

const SEED: u64 = 0x5232_616c;
/// PCT finds faults that need up to this many events in the right order.
const DEPTH: usize = 4;

thread_local! {
    static RACING: Cell<bool> = const { Cell::new(false) };
    /// The threads that wait on a futex, each with its address.
    static SLEEPERS: RefCell<Vec<(usize, Sender<()>)>> = const { RefCell::new(Vec::new()) };
}

/// Whether the caller is one of the threads of a [`race`].
pub fn is_racing() -> bool {
    RACING.get() && !std::thread::panicking()
}

/// Lets another thread of the race run.
fn switch() {
    if is_racing() {
        thread::sleep(Duration::ZERO);
    }
}

/// Stands in for the thread pointer, which all coroutines share.
pub fn thread_id() -> usize {
    usize::from(thread::current().id()) + 1
}

/// Stands in for the kernel. No sleeper wakes by itself, so a lost wake-up is a deadlock.
pub fn futex(word: &atomic::AtomicU32, operation: i32, value: u32) {
    let address = core::ptr::from_ref(word).addr();
    let (alarm, sleep) = channel();
    switch();
    if operation == libc::FUTEX_WAKE {
        let woken: Vec<_> = SLEEPERS.with_borrow_mut(|sleepers| {
            sleepers.extract_if(.., |sleeper| sleeper.0 == address).take(value as usize).collect()
        });
        woken.into_iter().for_each(|(_, alarm)| alarm.send(()).unwrap());
    } else if word.0.load(Relaxed) == value {
        SLEEPERS.with_borrow_mut(|sleepers| sleepers.push((address, alarm)));
        sleep.recv().unwrap();
    }
}

/// Runs `threads` against each other. Only here do threads switch, so setting up costs no schedules.
fn race<const N: usize>(threads: [&(dyn Fn() + Sync); N]) {
    RACING.set(true);
    thread::scope(|scope| threads.into_iter().for_each(|body| drop(scope.spawn(body))));
    RACING.set(false);
}

/// Runs `scenario` under `schedules` schedules. Half switch at random at every step, which finds
/// narrow races; half are PCT's, which stall one thread for long.
fn explore(schedules: usize, scenario: impl Fn() + Send + Sync + 'static) {
    let scenario = Arc::new(scenario);
    let again = Arc::clone(&scenario);
    run(RandomScheduler::new_from_seed(SEED, schedules / 2), move || scenario());
    run(PctScheduler::new_from_seed(SEED, DEPTH, schedules / 2), move || again());
}

/// Runs `scenario` once for each step of its race's first thread, at which the second cuts in and runs for as long
/// as it can. This finds a gap of a few steps in a long call, which sampling would miss.
fn cut_in_at_every_step(scenario: impl Fn() + Send + Sync + 'static) {
    run(CutIn::default(), scenario);
}

fn run(scheduler: impl Scheduler + 'static, scenario: impl Fn() + Send + Sync + 'static) {
    // Metadata has one lock for the process, and a modelled futex cannot wake another test.
    static ALONE: Mutex<()> = Mutex::new(());
    let _alone = ALONE.lock().unwrap_or_else(PoisonError::into_inner);
    let mut config = Config::new();
    config.stack_size = 1 << 20;
    config.failure_persistence = FailurePersistence::None;
    Runner::new(scheduler, config).run(scenario);
}
