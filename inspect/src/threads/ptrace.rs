//! Stopping threads by `ptrace`, from a process of our own. It works whatever signals they block,
//! and the kernel resumes most system calls as if nothing had happened.

use core::ptr::from_mut;

use super::Place;
use super::caller::RED_ZONE;
use super::threads::{Brake, State, Thread};
use crate::sys::syscall::{Outcome, syscall};

const DETACH: usize = 17;
const GET_REGISTERS: usize = 0x4204;
const SEIZE: usize = 0x4206;
const INTERRUPT: usize = 0x4207;

const GENERAL: usize = 1;
const FLOATING: usize = 2;

/// The register sets, of which the last is missing on some CPUs; and in which set and word the
/// stack pointer and the thread pointer are.
#[cfg(target_arch = "x86_64")]
mod layout {
    const XSTATE: usize = 0x202;
    pub const SETS: [usize; 3] = [super::GENERAL, super::FLOATING, XSTATE];
    pub const STACK: (usize, usize) = (super::GENERAL, 19);
    pub const CONTROL_BLOCK: (usize, usize) = (super::GENERAL, 21);
}
#[cfg(target_arch = "aarch64")]
mod layout {
    const TLS: usize = 0x401;
    const SVE: usize = 0x405;
    pub const SETS: [usize; 4] = [super::GENERAL, super::FLOATING, TLS, SVE];
    pub const STACK: (usize, usize) = (super::GENERAL, 31);
    pub const CONTROL_BLOCK: (usize, usize) = (TLS, 0);
}

/// Words enough for the largest set: x86's with AMX.
const SET_WORDS: usize = 1536;

/// A request that takes no pointer.
fn request(request: usize, id: usize, data: usize) -> Outcome {
    // SAFETY: seizing, interrupting and detaching touch no memory.
    unsafe { syscall(libc::SYS_ptrace, [request, id, 0, data]) }
}

/// The brake. It works only outside the process.
pub(super) struct Tracer<'a> {
    /// Is shown the registers of each thread that stops.
    pub registers: &'a dyn Fn(&[usize]),
}

impl Tracer<'_> {
    fn read_registers(&self, id: usize) -> Place {
        let (mut words, mut place) = ([0usize; SET_WORDS], Place::default());
        for set in layout::SETS {
            let mut vector = [words.as_mut_ptr() as usize, size_of_val(&words)];
            // SAFETY: the kernel writes within `words`, and to `vector` how much.
            if unsafe { syscall(libc::SYS_ptrace, [GET_REGISTERS, id, set, vector.as_mut_ptr() as usize]) }.is_err() {
                continue;
            }
            (self.registers)(&words[..vector[1] / size_of::<usize>()]);
            if set == layout::STACK.0 {
                place.stack = words[layout::STACK.1].saturating_sub(RED_ZONE);
            }
            if set == layout::CONTROL_BLOCK.0 {
                place.control_block = words[layout::CONTROL_BLOCK.1];
            }
        }
        place
    }

    /// Lets the threads go. The end of the tracer frees those that never stopped.
    pub fn release(self, threads: &[Thread]) {
        for thread in threads.iter().filter(|thread| thread.state == State::Stopped) {
            let _ = request(DETACH, thread.id, thread.signal.into());
        }
    }
}

impl Brake for Tracer<'_> {
    fn ask(&mut self, _: usize, id: usize) -> bool {
        request(SEIZE, id, 0).and_then(|_| request(INTERRUPT, id, 0)).is_ok()
    }

    fn check(&mut self, _: usize, thread: &mut Thread) {
        let mut status = 0;
        let arguments = [thread.id, from_mut(&mut status) as usize, (libc::__WALL | libc::WNOHANG) as usize, 0];
        // SAFETY: the kernel writes an `int` to `status`.
        if unsafe { syscall(libc::SYS_wait4, arguments) } != Ok(thread.id) {
            return;
        }
        if !libc::WIFSTOPPED(status) {
            thread.state = State::Absent;
            return;
        }
        let is_event = status >> 16 != 0;
        thread.signal = if is_event { 0 } else { libc::WSTOPSIG(status) as u8 };
        (thread.state, thread.place) = (State::Stopped, self.read_registers(thread.id));
    }
}
