//! Stopping every other thread: by `ptrace` where that is allowed, or else by a signal.

use core::ffi::CStr;

use super::file::{File, number};
use super::ptrace::Tracer;
use super::signal::Signaller;
use super::task::Stack;
use super::wait::{self, MILLISECOND};
use super::{Doubt, Place, Proc, kernel_page, process_id, task_id};
use crate::sys::atomic::AtomicUsize;
use crate::sys::meta::{self, Zeroable};

/// How long a stop may take before it is given up.
const PATIENCE: usize = 2000 * MILLISECOND;
/// How long a thread may take before `/proc` is asked whether it still runs.
const PROMPT: usize = MILLISECOND / 2;

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub(super) enum State {
    /// It has ended, or never runs the program's code.
    Absent = 0,
    /// It has been asked to stop.
    Asked,
    /// A brake holds it.
    Stopped,
    /// It waits of its own accord.
    Seated,
}

/// One thread in a stop.
#[derive(Clone, Copy)]
pub(super) struct Thread {
    pub id: usize,
    pub place: Place,
    pub state: State,
    /// The signal that it was about to take when `ptrace` stopped it.
    pub signal: u8,
}

// SAFETY: numbers, and an enum with a variant of zero.
unsafe impl Zeroable for Thread {}

/// A way to stop threads. `index` is a thread's position in the roll.
pub(super) trait Brake {
    /// Asks a thread to stop, and tells whether that was allowed.
    fn ask(&mut self, index: usize, id: usize) -> bool;
    /// Updates a thread that has been asked.
    fn check(&mut self, index: usize, thread: &mut Thread);
}

/// The brake for a process whose threads all wait of their own accord.
struct NoBrake;

impl Brake for NoBrake {
    fn ask(&mut self, _: usize, _: usize) -> bool {
        false
    }

    fn check(&mut self, _: usize, _: &mut Thread) {}
}

enum Failure {
    /// This brake is not allowed.
    Refused,
    Doubt(Doubt),
}

/// The threads met so far in one stop.
struct Roll<'a> {
    directory: &'a File,
    process: usize,
    threads: &'a mut [Thread],
    len: usize,
    marker: usize,
    seated: &'a dyn Fn(usize) -> Option<Place>,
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
    fn meet(&mut self, id: usize, hint: usize, brake: &mut dyn Brake) -> Result<usize, Failure> {
        if let Some(index) = (hint..self.len).chain(0..hint).find(|&index| self.threads[index].id == id) {
            return Ok(index);
        }
        let index = self.len;
        if index == self.threads.len() {
            return Err(Failure::Doubt(Doubt::Unstoppable));
        }
        let seat = (self.seated)(id);
        let state = match seat {
            Some(_) => State::Seated,
            None if id == self.marker => State::Absent,
            None if brake.ask(index, id) => State::Asked,
            None if self.is_absent(id) => State::Absent,
            None => return Err(Failure::Refused),
        };
        self.threads[index] = Thread { id, place: seat.unwrap_or_default(), state, signal: 0 };
        self.len += 1;
        Ok(index)
    }

    /// Meets every thread in the list, and tells whether the list was whole and held no new one.
    fn call(&mut self, brake: &mut dyn Brake) -> Result<bool, Failure> {
        let no_proc = |_| Failure::Doubt(Doubt::NoProc);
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

    /// Stops all threads, those that start meanwhile included.
    fn halt(&mut self, brake: &mut dyn Brake) -> Result<(), Failure> {
        self.len = 0;
        let start = wait::now();
        let waited =
            || Some(wait::now() - start).filter(|&time| time < PATIENCE).ok_or(Failure::Doubt(Doubt::Unstoppable));
        while !self.call(brake)? {
            waited()?;
            for index in 0..self.len {
                while self.threads[index].state == State::Asked {
                    brake.check(index, &mut self.threads[index]);
                    match self.threads[index] {
                        Thread { state: State::Asked, id, .. } if waited()? > PROMPT && self.is_absent(id) => {
                            self.threads[index].state = State::Absent;
                        }
                        Thread { state: State::Asked, .. } => wait::nap(),
                        _ => {}
                    }
                }
            }
        }
        Ok(())
    }

    /// Stops all threads and calls `work`. The brake is still on afterwards.
    fn hold(&mut self, brake: &mut dyn Brake, work: Work) -> Result<(), Failure> {
        self.halt(brake)?;
        let present = self.threads[..self.len].iter().filter(|thread| thread.state != State::Absent);
        work(&mut present.map(|thread| (thread.place, thread.id == self.process))).map_err(Failure::Doubt)
    }
}

type Work<'a> = &'a mut dyn FnMut(&mut dyn Iterator<Item = (Place, bool)>) -> Result<(), Doubt>;

/// The means to stop this process's threads.
pub struct Threads {
    roll: &'static mut [Thread],
    answers: &'static [AtomicUsize; Self::MOST],
    tracer_stack: Stack,
    /// One refusal is enough: each may leave a line in the system's audit log.
    may_trace: bool,
}

impl Threads {
    /// The most threads that can be stopped.
    pub const MOST: usize = 1 << 15;

    /// Sets memory aside.
    pub fn new() -> Option<Self> {
        kernel_page();
        let (roll, answers) = (meta::zeroed_slice(Self::MOST)?, meta::zeroed()?);
        Some(Self { roll, answers, tracer_stack: Stack::new()?, may_trace: true })
    }

    /// Calls `work` with the place of each other thread, and whether it is the first, while none of them runs.
    ///
    /// `seated` knows the threads that wait of their own accord, and will go on waiting. Registers
    /// that are not saved in memory are shown to `registers`.
    pub fn stopped(
        &mut self,
        proc: &Proc,
        seated: &dyn Fn(usize) -> Option<Place>,
        registers: &dyn Fn(&[usize]),
        work: Work,
    ) -> Result<(), Doubt> {
        let directory = &proc.0.open(c"..").ok_or(Doubt::NoProc)?;
        let mut roll = Roll { directory, process: process_id(), threads: self.roll, len: 0, marker: task_id(), seated };
        let mut outcome = roll.hold(&mut NoBrake, work);
        if matches!(outcome, Err(Failure::Refused)) && self.may_trace {
            self.tracer_stack.run_apart(&mut || {
                let mut tracer = Tracer { registers };
                outcome = roll.hold(&mut tracer, work);
                tracer.release(&roll.threads[..roll.len]);
            });
            self.may_trace = !matches!(outcome, Err(Failure::Refused));
        }
        if matches!(outcome, Err(Failure::Refused)) {
            outcome = roll.hold(&mut Signaller::install(self.answers).ok_or(Doubt::Unstoppable)?, work);
        }
        outcome.map_err(|failure| match failure {
            Failure::Refused => Doubt::Unstoppable,
            Failure::Doubt(doubt) => doubt,
        })
    }
}
