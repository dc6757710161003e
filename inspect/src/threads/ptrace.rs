//! Stopping threads by `ptrace`, from a process of our own. It works whatever signals they block,
//! and the kernel resumes most system calls as if nothing had happened.
#![allow(unsafe_code)]

use linux_raw_sys::elf_uapi::{NT_PRFPREG, NT_PRSTATUS};
use linux_raw_sys::general::{__NR_ptrace, __WALL};
use linux_raw_sys::ptrace::{PTRACE_DETACH, PTRACE_GETREGSET, PTRACE_INTERRUPT, PTRACE_SEIZE};
use rustix::io::Result;
use rustix::process::{Pid, WaitOptions, waitpid};
use s2alloc_linux::syscall::syscall;

use super::brake::{Brake, StopState, ThreadEntry};
use super::position::{RED_ZONE, ThreadPosition};

/// The register sets, of which the last is missing on some CPUs; and in which set and word the
/// stack pointer and the thread pointer are.
#[cfg(target_arch = "x86_64")]
mod layout {
    use linux_raw_sys::elf_uapi::NT_X86_XSTATE;
    pub const SETS: [u32; 3] = [super::NT_PRSTATUS, super::NT_PRFPREG, NT_X86_XSTATE];
    pub const STACK: (u32, usize) = (super::NT_PRSTATUS, 19);
    pub const CONTROL_BLOCK: (u32, usize) = (super::NT_PRSTATUS, 21);
}
#[cfg(target_arch = "aarch64")]
mod layout {
    use linux_raw_sys::elf_uapi::{NT_ARM_SVE, NT_ARM_TLS};
    pub const SETS: [u32; 4] = [super::NT_PRSTATUS, super::NT_PRFPREG, NT_ARM_TLS, NT_ARM_SVE];
    pub const STACK: (u32, usize) = (super::NT_PRSTATUS, 31);
    pub const CONTROL_BLOCK: (u32, usize) = (NT_ARM_TLS, 0);
}

/// Words enough for the largest set: x86's with AMX.
const SET_WORDS: usize = 1536;

/// The requests that take no pointer.
#[repr(u32)]
enum PlainRequest {
    Seize = PTRACE_SEIZE,
    Interrupt = PTRACE_INTERRUPT,
    Detach = PTRACE_DETACH,
}

fn request(request: PlainRequest, id: usize, data: usize) -> Result<usize> {
    // SAFETY: none of these touches memory.
    unsafe { syscall(__NR_ptrace, [request as usize, id, 0, data]) }
}

/// The brake. It works only outside the process.
pub(super) struct PtraceBrake<'a> {
    /// Is shown the registers of each thread that stops.
    registers: &'a dyn Fn(&[usize]),
    has_missed_registers: bool,
}

impl<'a> PtraceBrake<'a> {
    pub fn new(registers: &'a dyn Fn(&[usize])) -> Self {
        Self { registers, has_missed_registers: false }
    }

    fn read_registers(&mut self, id: usize) -> ThreadPosition {
        let (mut words, mut position) = ([0usize; SET_WORDS], ThreadPosition::default());
        for set in layout::SETS {
            let mut vector = [words.as_mut_ptr() as usize, size_of_val(&words)];
            let arguments = [PTRACE_GETREGSET as usize, id, set as usize, vector.as_mut_ptr() as usize];
            // SAFETY: the kernel writes within `words`, and to `vector` how much.
            if unsafe { syscall(__NR_ptrace, arguments) }.is_err() {
                self.has_missed_registers |= Some(&set) != layout::SETS.last();
                continue;
            }
            (self.registers)(&words[..vector[1] / size_of::<usize>()]);
            if set == layout::STACK.0 {
                position.stack = words[layout::STACK.1].saturating_sub(RED_ZONE);
            }
            if set == layout::CONTROL_BLOCK.0 {
                position.control_block = words[layout::CONTROL_BLOCK.1];
            }
        }
        position
    }

    /// Lets the threads go. The end of the tracer frees those that never stopped.
    pub fn release(self, threads: &[ThreadEntry]) {
        for thread in threads.iter().filter(|thread| thread.state == StopState::Stopped) {
            let _ = request(PlainRequest::Detach, thread.id, thread.signal.into());
        }
    }
}

impl Brake for PtraceBrake<'_> {
    fn ask(&mut self, _: usize, id: usize) -> bool {
        request(PlainRequest::Seize, id, 0).and_then(|_| request(PlainRequest::Interrupt, id, 0)).is_ok()
    }

    fn check(&mut self, _: usize, thread: &mut ThreadEntry) {
        let options = WaitOptions::from_bits_retain(__WALL) | WaitOptions::NOHANG;
        let Some(Ok(Some((_, status)))) = Pid::from_raw(thread.id as i32).map(|id| waitpid(Some(id), options)) else {
            return;
        };
        let Some(signal) = status.stopping_signal() else {
            thread.state = StopState::Absent;
            return;
        };
        let is_event = status.as_raw() >> 16 != 0;
        thread.signal = if is_event { 0 } else { signal as u8 };
        (thread.state, thread.position) = (StopState::Stopped, self.read_registers(thread.id));
    }

    fn has_missed_registers(&self) -> bool {
        self.has_missed_registers
    }
}
