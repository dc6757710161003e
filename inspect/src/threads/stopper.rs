//! Stopping every other thread: by `ptrace` where that is allowed, or else by a signal.
#![allow(unsafe_code)]

use core::ffi::CStr;

use s2alloc_linux::process::process_id;

use super::brake::{Brake, StopState, ThreadEntry};
use super::position::ThreadPosition;
use super::ptrace::PtraceBrake;
use super::signal::{Answers, SignalBrake};
use crate::doubt::Doubt;
use crate::os::file::{File, number};
use crate::os::proc::Proc;
use crate::os::stack::GuardedStack;
use crate::os::task::{run_apart, task_id};
use crate::os::wait::{self, MILLISECOND, Stopwatch};
use crate::os::workspace;

pub use super::brake::MOST_THREADS;

/// How long a stop may take before it is given up.
const PATIENCE: usize = 2000 * MILLISECOND;
/// How long one thread may keep the others stopped, in each try by signal. It may have the signal blocked and wait
/// for one of them, as a new thread does for its creator, so all are let go between tries.
const STALLS: [usize; 5] = [16 * MILLISECOND, 64 * MILLISECOND, 128 * MILLISECOND, 256 * MILLISECOND, PATIENCE];
/// How long a thread may take before `/proc` is asked whether it still runs.
const PROMPT: usize = MILLISECOND / 2;

/// The brake for a process whose threads all wait of their own accord.
struct NoBrake;

impl Brake for NoBrake {
    fn ask(&mut self, _: usize, _: usize) -> bool {
        false
    }

    fn check(&mut self, _: usize, _: &mut ThreadEntry) {}
}

enum StopFailure {
    /// This brake is not allowed.
    Refused,
    /// A thread has not stopped in time.
    Late,
    Doubt(Doubt),
}

/// The threads met so far in one stop.
struct Roll<'a> {
    directory: &'a File,
    process: usize,
    threads: &'a mut [ThreadEntry],
    len: usize,
    scanner: usize,
    seated: &'a dyn Fn(usize) -> Option<ThreadPosition>,
}

impl Roll<'_> {
    /// Whether a thread is ending, or is one of the kernel's workers, such as io_uring's.
    fn is_absent(&self, id: usize) -> bool {
        const EXITING_OR_IO_WORKER: usize = 0x4 | 0x10;
        let mut path = *b"0000000000/stat\0";
        let digits = id.max(1).ilog10() as usize + 1;
        (0..digits).for_each(|power| path[9 - power] += (id / 10usize.pow(power as u32) % 10) as u8);
        let mut text = [0; 256];
        let file = CStr::from_bytes_with_nul(&path[10 - digits..]).ok().and_then(|path| self.directory.open(path));
        let Some(Ok(len)) = file.map(|file| file.read(&mut text)) else {
            return !super::signal::exists(self.process, id);
        };
        let after_name = text[..len].rsplit(|&byte| byte == b')').next().unwrap_or(&[]);
        let flags = after_name.split(|&byte| byte == b' ').nth(7).and_then(|flags| number(flags, 10));
        flags.is_some_and(|flags| flags & EXITING_OR_IO_WORKER != 0)
    }

    /// Asks a thread to stop, unless it is known. Lists come in the same order, so it is looked for at `hint` first.
    fn meet(&mut self, id: usize, hint: usize, brake: &mut dyn Brake) -> Result<usize, StopFailure> {
        if let Some(index) = (hint..self.len).chain(0..hint).find(|&index| self.threads[index].id == id) {
            return Ok(index);
        }
        let index = self.len;
        if index == self.threads.len() {
            return Err(StopFailure::Doubt(Doubt::Unstoppable));
        }
        let seat = (self.seated)(id);
        let state = match seat {
            Some(_) => StopState::Seated,
            None if id == self.scanner => StopState::Absent,
            None if brake.ask(index, id) => StopState::Asked,
            None if self.is_absent(id) => StopState::Absent,
            None => return Err(StopFailure::Refused),
        };
        self.threads[index] = ThreadEntry { id, position: seat.unwrap_or_default(), state, signal: 0 };
        self.len += 1;
        Ok(index)
    }

    /// Meets every thread in the list, and tells whether the list was whole and held no new one.
    fn call(&mut self, brake: &mut dyn Brake) -> Result<bool, StopFailure> {
        let no_proc = |_| StopFailure::Doubt(Doubt::NoProc);
        let directory = self.directory;
        let (known, expected) = (self.len, directory.subdirectories().map_err(no_proc)?);
        let (mut listed, mut last) = (0, Ok(0));
        let meet = |name: &[u8]| {
            if let (Some(id), Ok(hint)) = (number(name, 10), &last) {
                (listed, last) = (listed + 1, self.meet(id, *hint, brake));
            }
        };
        directory.entries(meet).map_err(no_proc)?;
        last?;
        // A list can skip a thread when another ends meanwhile.
        Ok(self.len == known && listed == expected && directory.subdirectories() == Ok(expected))
    }

    /// Stops all threads, those that start meanwhile included, unless one takes longer than `stall`.
    fn halt(&mut self, brake: &mut dyn Brake, stall: usize) -> Result<(), StopFailure> {
        self.len = 0;
        let mut watch = Stopwatch::start();
        while !self.call(brake)? {
            let mut waited = watch.elapsed();
            for index in 0..self.len {
                let limit = PATIENCE.min(waited + stall);
                while self.threads[index].state == StopState::Asked && waited < limit {
                    brake.check(index, &mut self.threads[index]);
                    if self.threads[index].state != StopState::Asked {
                        break;
                    }
                    waited = watch.elapsed();
                    if waited > PROMPT && self.is_absent(self.threads[index].id) {
                        self.threads[index].state = StopState::Absent;
                    } else {
                        watch.nap();
                    }
                }
                if waited >= limit {
                    return Err(StopFailure::Late);
                }
            }
        }
        Ok(())
    }

    /// Stops all threads and calls `work`. The brake is still on afterwards.
    fn hold(&mut self, brake: &mut dyn Brake, stall: usize, work: Work) -> Result<(), StopFailure> {
        self.halt(brake, stall)?;
        if brake.has_missed_registers() {
            return Err(StopFailure::Refused);
        }
        work(Stopped { threads: &self.threads[..self.len], process: self.process }).map_err(StopFailure::Doubt)
    }
}

/// The other threads, while none of them runs.
#[derive(Clone, Copy)]
pub struct Stopped<'a> {
    threads: &'a [ThreadEntry],
    process: usize,
}

impl Stopped<'_> {
    /// The position of each, and whether it is the first.
    pub fn iter(self) -> impl Iterator<Item = (ThreadPosition, bool)> {
        let present = self.threads.iter().filter(|thread| thread.state != StopState::Absent);
        present.map(move |thread| (thread.position, thread.id == self.process))
    }
}

type Work<'a> = &'a mut dyn FnMut(Stopped) -> Result<(), Doubt>;

/// The means to stop this process's threads.
pub struct Stopper {
    roll: &'static mut [ThreadEntry; MOST_THREADS],
    answers: &'static Answers,
    tracer_stack: GuardedStack,
    /// One refusal is enough: each may leave a line in the system's audit log.
    may_trace: bool,
}

impl Stopper {
    /// Sets memory aside.
    pub fn new() -> Option<Self> {
        let (roll, answers) = (workspace::zeroed()?, workspace::zeroed()?);
        Some(Self { roll, answers, tracer_stack: GuardedStack::new()?, may_trace: true })
    }

    /// Calls `work` with the other threads, while none of them runs.
    ///
    /// `seated` knows the threads that wait of their own accord, and will go on waiting. Registers
    /// that are not saved in memory are shown to `registers`.
    pub fn stopped(
        &mut self,
        proc: &Proc,
        seated: &dyn Fn(usize) -> Option<ThreadPosition>,
        registers: &dyn Fn(&[usize]),
        work: Work,
    ) -> Result<(), Doubt> {
        let directory = &proc.file(c"..").ok_or(Doubt::NoProc)?;
        let mut roll =
            Roll { directory, process: process_id(), threads: self.roll, len: 0, scanner: task_id(), seated };
        let mut outcome = roll.hold(&mut NoBrake, PATIENCE, work);
        if matches!(outcome, Err(StopFailure::Refused)) && self.may_trace {
            let mut trace = || {
                let mut tracer = PtraceBrake::new(registers);
                outcome = roll.hold(&mut tracer, PATIENCE, work);
                tracer.release(&roll.threads[..roll.len]);
            };
            // SAFETY: only a bare thread has a `Proc`, and `BareJobs` vouches that its work may be cut short.
            unsafe { run_apart(&mut self.tracer_stack, &mut trace) };
            self.may_trace = !matches!(outcome, Err(StopFailure::Refused));
        }
        if matches!(outcome, Err(StopFailure::Refused)) {
            for stall in STALLS {
                outcome = roll.hold(&mut SignalBrake::install(self.answers).ok_or(Doubt::Unstoppable)?, stall, work);
                if !matches!(outcome, Err(StopFailure::Late)) || stall == PATIENCE {
                    break;
                }
                wait::sleep(stall / 2);
            }
        }
        outcome.map_err(|failure| match failure {
            StopFailure::Refused | StopFailure::Late => Doubt::Unstoppable,
            StopFailure::Doubt(doubt) => doubt,
        })
    }
}
