//! Stopping threads by a signal, whose handler waits. The kernel saves their registers on their stacks.
//!
//! The signal is one that libc keeps for itself, and so leaves out when a program blocks or awaits
//! "all" signals. Our handler is there only during a stop, and passes libc's own uses on.
#![allow(unsafe_code)]

use core::ffi::{c_int, c_void};
use core::ptr::{from_mut, from_ref, null_mut};
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicPtr, AtomicU32, AtomicUsize};

use linux_raw_sys::general::{
    __NR_rt_sigaction, __NR_rt_sigreturn, __NR_rt_tgsigqueueinfo, __NR_tgkill, SA_ONSTACK, SA_RESTART, SA_RESTORER,
    SA_SIGINFO, SI_TIMER, SIGALRM, SIGCHLD, SIGIO, SIGPROF, SIGURG, SIGVTALRM,
};
use rustix::io::Errno;
use s2alloc_linux::process::process_id;
use s2alloc_linux::syscall::syscall;

use super::brake::{Brake, MOST_THREADS, StopState, ThreadEntry};
use super::position::ThreadPosition;
use crate::os::mask::STOP_SIGNAL;
use crate::os::wait;
use crate::os::workspace::ValidAsZero;

/// `execve` drops a timer's signals, where any other would stay pending and kill the new program.
const CODE: c_int = SI_TIMER;

/// A word for each thread, which only this module writes.
pub struct Answers([AtomicUsize; MOST_THREADS]);

// SAFETY: integers.
unsafe impl ValidAsZero for Answers {}

/// The number of the stop, which changes when it ends.
static STOP: AtomicU32 = AtomicU32::new(0);
/// For each thread, its [`ticket`] until it swaps that for the address of its [`ThreadPosition`].
static ANSWERS: AtomicPtr<Answers> = AtomicPtr::new(null_mut());
/// The process in which a brake is on, or zero. The child of a fork finds its parent's ID here, and takes over.
static BRAKING: AtomicUsize = AtomicUsize::new(0);
/// The handler that ours stands in for.
static DISPLACED: AtomicUsize = AtomicUsize::new(libc::SIG_DFL);
/// The threads that are in the handler.
static INSIDE: AtomicU32 = AtomicU32::new(0);

/// Odd, unlike an address.
fn ticket(stop: u32) -> usize {
    (stop as usize) << 1 | 1
}

/// A `siginfo_t`, with our own use of its fields.
#[repr(C)]
#[derive(Default)]
struct StopMessage {
    number: c_int,
    error: c_int,
    code: c_int,
    padding: c_int,
    index: u32,
    stop: u32,
    /// Tells this copy of the allocator from any other sender.
    sender: usize,
    rest: [usize; 12],
}

/// The kernel's `struct sigaction`.
#[repr(C)]
#[derive(Clone, Copy, Default)]
struct KernelAction {
    handler: usize,
    flags: usize,
    restorer: usize,
    mask: u64,
}

/// [`swap_action_of`] the signal that stops threads.
unsafe fn swap_action(new: Option<&KernelAction>) -> Option<KernelAction> {
    // SAFETY: the caller vouches for the action.
    unsafe { swap_action_of(STOP_SIGNAL, new) }
}

/// Answers with the action as it was.
///
/// # Safety
/// The new action, if any, is fit for the signal.
unsafe fn swap_action_of(signal: usize, new: Option<&KernelAction>) -> Option<KernelAction> {
    let mut old = KernelAction::default();
    let arguments = [signal, new.map_or(0, |new| from_ref(new) as usize), from_mut(&mut old) as usize, 8];
    // SAFETY: the kernel reads one action and writes one.
    unsafe { syscall(__NR_rt_sigaction, arguments) }.ok().map(|_| old)
}

/// Whether the program takes everyday signals on its signal stacks, as one must that runs on tiny stacks, like Go.
///
/// Otherwise those are only for crashes. They may never have been tried, and be too small for this CPU's registers,
/// in which case the kernel would kill the process. No call tells the size of another thread's.
fn relies_on_signal_stacks() -> bool {
    [SIGURG, SIGPROF, SIGVTALRM, SIGALRM, SIGCHLD, SIGIO].into_iter().any(|signal| {
        // SAFETY: no action is set.
        unsafe { swap_action_of(signal as usize, None) }
            .is_some_and(|action| action.handler > libc::SIG_IGN && action.flags & SA_ONSTACK as usize != 0)
    })
}

#[unsafe(naked)]
unsafe extern "C" fn restorer() {
    #[cfg(target_arch = "x86_64")]
    core::arch::naked_asm!("mov rax, {}", "syscall", const __NR_rt_sigreturn);
    #[cfg(target_arch = "aarch64")]
    core::arch::naked_asm!("mov x8, {}", "svc 0", const __NR_rt_sigreturn);
}

type StopHandler = unsafe extern "C" fn(c_int, &StopMessage, *mut c_void);

unsafe extern "C" fn handle(number: c_int, message: &StopMessage, context: *mut c_void) {
    if message.code != CODE || message.sender != from_ref(&STOP).addr() {
        let displaced = DISPLACED.load(Acquire);
        if displaced > libc::SIG_IGN {
            // SAFETY: it was this signal's handler.
            unsafe { core::mem::transmute::<usize, StopHandler>(displaced)(number, message, context) };
        }
        return;
    }
    // SAFETY: the kernel passes it.
    let position = unsafe { ThreadPosition::interrupted(context.expose_provenance()) };

    INSIDE.fetch_add(1, Relaxed);
    // SAFETY: only null and `&'static Answers` are ever stored.
    let answer = unsafe { ANSWERS.load(Acquire).as_ref() }.and_then(|answers| answers.0.get(message.index as usize));
    let address = from_ref(&position).expose_provenance();
    if answer.is_some_and(|answer| answer.compare_exchange(ticket(message.stop), address, AcqRel, Relaxed).is_ok()) {
        wait::for_change(&STOP, message.stop);
    }
    INSIDE.fetch_sub(1, Release);
}

/// Whether a process has a thread of this ID.
pub(super) fn exists(process: usize, id: usize) -> bool {
    // SAFETY: signal 0 is never sent.
    unsafe { syscall(__NR_tgkill, [process, id, 0]) != Err(Errno::SRCH) }
}

/// The right to the statics above. The end of a second stop would let go of threads whose stacks the first still reads.
struct BrakeTurn {
    process: usize,
}

impl BrakeTurn {
    fn take() -> Option<Self> {
        let process = process_id();
        (BRAKING.swap(process, Acquire) != process).then(|| Self { process })
    }
}

impl Drop for BrakeTurn {
    fn drop(&mut self) {
        BRAKING.store(0, Release);
    }
}

/// The brake. Dropping it lets the threads go.
pub(super) struct SignalBrake {
    answers: &'static Answers,
    /// How many answers belong to this stop. The rest may hold addresses from an earlier one.
    fresh: usize,
    displaced: KernelAction,
    turn: BrakeTurn,
}

impl SignalBrake {
    pub fn install(answers: &'static Answers) -> Option<Self> {
        let handler = handle as StopHandler as usize;
        let stack = if relies_on_signal_stacks() { SA_ONSTACK } else { 0 };
        let flags = (SA_SIGINFO | SA_RESTART | SA_RESTORER | stack) as usize;
        let ours = KernelAction { handler, flags, restorer: restorer as *const () as usize, mask: u64::MAX };
        let turn = BrakeTurn::take()?;
        ANSWERS.store(from_ref(answers).cast_mut(), Release);
        // A fork in the middle of a stop leaves ours in place.
        let remember = |action: &KernelAction| {
            if action.handler != handler {
                DISPLACED.store(action.handler, Release);
            }
        };
        // SAFETY: our handler is fit for the signal.
        let displaced = unsafe {
            swap_action(None).inspect(remember);
            // libc may have put its handler in meanwhile.
            swap_action(Some(&ours)).inspect(remember)?
        };
        Some(Self { answers, fresh: 0, displaced, turn })
    }
}

impl Brake for SignalBrake {
    fn ask(&mut self, index: usize, id: usize) -> bool {
        let (stop, sender) = (STOP.load(Relaxed), from_ref(&STOP).addr());
        self.answers.0[self.fresh.min(index)..=index].iter().for_each(|answer| answer.store(ticket(stop), Release));
        self.fresh = self.fresh.max(index + 1);
        let message = StopMessage { code: CODE, index: index as u32, stop, sender, ..StopMessage::default() };
        // SAFETY: the kernel reads a `siginfo_t`, and our handler is in place.
        unsafe { syscall(__NR_rt_tgsigqueueinfo, [self.turn.process, id, STOP_SIGNAL, from_ref(&message) as usize]) }
            .is_ok()
    }

    fn check(&mut self, index: usize, thread: &mut ThreadEntry) {
        let answer = self.answers.0[index].load(Acquire);
        if index < self.fresh && answer != ticket(STOP.load(Relaxed)) {
            // SAFETY: the handler put the address of its position there, and waits until the stop ends.
            thread.position = unsafe { *core::ptr::with_exposed_provenance(answer) };
            thread.state = StopState::Stopped;
        }
    }
}

impl Drop for SignalBrake {
    fn drop(&mut self) {
        let is_ours = |action: &KernelAction| action.handler == handle as StopHandler as usize;
        let ignore = KernelAction { handler: libc::SIG_IGN, ..KernelAction::default() };
        // SAFETY: ignoring is fit for any signal, and the other actions have been this one's.
        unsafe {
            // libc may put its handler in at any point, and then that is the one to leave.
            if swap_action(None).is_some_and(|current| is_ours(&current)) {
                let mut kept = self.displaced;
                if kept.handler == libc::SIG_DFL {
                    // This drops a signal that is still pending. libc's handlers pass over one.
                    kept = swap_action(Some(&ignore)).filter(|found| !is_ours(found)).unwrap_or(kept);
                }
                let found = swap_action(Some(&kept));
                swap_action(found.filter(|found| !is_ours(found) && found.handler > libc::SIG_IGN).as_ref());
            }
        }
        STOP.fetch_add(1, Release);
        wait::wake(&STOP);
    }
}

/// Forgets the threads that were in the handler, in the child of a fork.
pub fn forget_threads() {
    INSIDE.store(0, Relaxed);
}

/// Waits a little for threads to leave the handler, whose code may be about to be unloaded. Its last instructions
/// cannot be counted, so they are given a moment.
pub fn drain() {
    let mut watch = wait::Stopwatch::start();
    while INSIDE.load(Acquire) != 0 && watch.elapsed() < 200 * wait::MILLISECOND {
        watch.nap();
    }
    if STOP.load(Relaxed) != 0 {
        wait::sleep(wait::MILLISECOND);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::os::workspace;
    use crate::testing::in_child;

    #[test]
    fn a_thread_that_was_not_asked_in_this_stop_has_no_answer() {
        const NO_THREAD: usize = 0;
        let answers: &Answers = workspace::zeroed().unwrap();
        answers.0[..3].iter().for_each(|answer| answer.store(8, Relaxed));
        let check = || {
            let mut brake = SignalBrake::install(answers).unwrap();
            let mut thread =
                ThreadEntry { id: NO_THREAD, position: ThreadPosition::default(), state: StopState::Asked, signal: 0 };
            brake.ask(1, NO_THREAD);
            (0..4).for_each(|index| brake.check(index, &mut thread));
            thread.state == StopState::Asked
        };
        assert_eq!(in_child(check), Ok(true));
    }

    #[test]
    fn a_process_has_one_brake_at_a_time() {
        let answers: &Answers = workspace::zeroed().unwrap();
        let can_install = || SignalBrake::install(answers).is_some();
        let check = || {
            let first = SignalBrake::install(answers);
            let is_alone = first.is_some() && !can_install() && in_child(can_install) == Ok(true);
            drop(first);
            is_alone && can_install()
        };
        assert_eq!(in_child(check), Ok(true));
    }
}
