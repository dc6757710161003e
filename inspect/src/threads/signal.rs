//! Stopping threads by a signal, whose handler waits. The kernel saves their registers on their stacks.
//!
//! The signal is one that libc keeps for itself, and so leaves out when a program blocks or awaits
//! "all" signals. Our handler is there only during a stop, and passes libc's own uses on.

use core::ffi::{c_int, c_void};
use core::ptr::{from_mut, from_ref};

use super::caller::RED_ZONE;
use super::threads::{Brake, State, Thread, Threads};
use super::{Place, process_id, wait};
use crate::sys::Link;
use crate::sys::atomic::{AcqRel, Acquire, AtomicU32, AtomicUsize, Relaxed, Release};
use crate::sys::process::thread_id;
use crate::sys::syscall::syscall;

/// glibc's `SIGSETXID`, and musl's `SIGCANCEL`.
pub(super) const NUMBER: usize = 33;
/// `SI_TIMER`. `execve` drops such signals, where any other would stay pending and kill the new program.
const CODE: c_int = -2;
const SA_RESTORER: usize = 0x0400_0000;
/// No signal frame is larger.
const LARGEST_FRAME: usize = 64 << 10;

type Answers = [AtomicUsize; Threads::MOST];

/// The number of the stop, which changes when it ends.
static STOP: AtomicU32 = AtomicU32::new(0);
/// For each thread, its [`ticket`] until it swaps that for the address of its [`Place`].
static ANSWERS: Link<Answers> = Link::new();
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
struct Message {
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
struct Action {
    handler: usize,
    flags: usize,
    restorer: usize,
    mask: u64,
}

/// Answers with the action as it was.
///
/// # Safety
/// The new action, if any, is fit for the signal.
unsafe fn swap_action(new: Option<&Action>) -> Option<Action> {
    let mut old = Action::default();
    let arguments = [NUMBER, new.map_or(0, |new| from_ref(new) as usize), from_mut(&mut old) as usize, 8];
    // SAFETY: the kernel reads one action and writes one.
    unsafe { syscall(libc::SYS_rt_sigaction, arguments) }.ok().map(|_| old)
}

#[unsafe(naked)]
unsafe extern "C" fn restorer() {
    #[cfg(target_arch = "x86_64")]
    core::arch::naked_asm!("mov rax, {}", "syscall", const libc::SYS_rt_sigreturn);
    #[cfg(target_arch = "aarch64")]
    core::arch::naked_asm!("mov x8, {}", "svc 0", const libc::SYS_rt_sigreturn);
}

type Handler = unsafe extern "C" fn(c_int, &Message, *mut c_void);

unsafe extern "C" fn handle(number: c_int, message: &Message, context: *mut c_void) {
    if message.code != CODE || message.sender != from_ref(&STOP).addr() {
        let displaced = DISPLACED.load(Acquire);
        if displaced > libc::SIG_IGN {
            // SAFETY: it was this signal's handler.
            unsafe { core::mem::transmute::<usize, Handler>(displaced)(number, message, context) };
        }
        return;
    }
    // SAFETY: the kernel passes a `ucontext_t`, which starts as libc's does.
    let registers = unsafe { &(*context.cast::<libc::ucontext_t>()).uc_mcontext };
    #[cfg(target_arch = "x86_64")]
    let interrupted = registers.gregs[libc::REG_RSP as usize] as usize;
    #[cfg(target_arch = "aarch64")]
    let interrupted = registers.sp as usize;
    // The saved registers lie just under the interrupted frame, unless they are on an alternate stack.
    let is_below = interrupted.wrapping_sub(context.addr()) < LARGEST_FRAME;
    let stack = if is_below { context.addr() } else { interrupted.saturating_sub(RED_ZONE) };
    let place = Place { stack, control_block: thread_id() };

    INSIDE.fetch_add(1, Relaxed);
    let answer = ANSWERS.get().and_then(|answers| answers.get(message.index as usize));
    let address = from_ref(&place).expose_provenance();
    if answer.is_some_and(|answer| answer.compare_exchange(ticket(message.stop), address, AcqRel, Relaxed).is_ok()) {
        wait::for_change(&STOP, message.stop);
    }
    INSIDE.fetch_sub(1, Release);
}

/// Whether a process has a thread of this ID.
pub(super) fn exists(process: usize, id: usize) -> bool {
    // SAFETY: signal 0 is never sent.
    unsafe { syscall(libc::SYS_tgkill, [process, id, 0]) != Err(libc::ESRCH) }
}

/// The brake. Dropping it lets the threads go. There is one at a time.
pub(super) struct Signaller {
    answers: &'static Answers,
    displaced: Action,
    process: usize,
}

impl Signaller {
    pub fn install(answers: &'static Answers) -> Option<Self> {
        let handler = handle as Handler as usize;
        let flags = (libc::SA_SIGINFO | libc::SA_RESTART | libc::SA_ONSTACK) as usize | SA_RESTORER;
        let ours = Action { handler, flags, restorer: restorer as *const () as usize, mask: u64::MAX };
        ANSWERS.set(Some(answers));
        // A fork in the middle of a stop leaves ours in place.
        let remember = |action: &Action| {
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
        Some(Self { answers, displaced, process: process_id() })
    }
}

impl Brake for Signaller {
    fn ask(&mut self, index: usize, id: usize) -> bool {
        let (stop, sender) = (STOP.load(Relaxed), from_ref(&STOP).addr());
        self.answers[index].store(ticket(stop), Release);
        let message = Message { code: CODE, index: index as u32, stop, sender, ..Message::default() };
        // SAFETY: the kernel reads a `siginfo_t`, and our handler is in place.
        unsafe { syscall(libc::SYS_rt_tgsigqueueinfo, [self.process, id, NUMBER, from_ref(&message) as usize]) }.is_ok()
    }

    fn check(&mut self, index: usize, thread: &mut Thread) {
        let answer = self.answers[index].load(Acquire);
        if answer != ticket(STOP.load(Relaxed)) {
            // SAFETY: the handler put the address of its place there, and waits until the stop ends.
            thread.place = unsafe { *core::ptr::with_exposed_provenance(answer) };
            thread.state = State::Stopped;
        }
    }
}

impl Drop for Signaller {
    fn drop(&mut self) {
        // SAFETY: ignoring is fit for any signal, and the displaced action was fit for this one.
        unsafe {
            // libc may have put its handler in meanwhile.
            if swap_action(None).is_some_and(|current| current.handler == handle as Handler as usize) {
                if self.displaced.handler == libc::SIG_DFL {
                    // This drops a signal that is still pending. libc's handlers pass over one.
                    swap_action(Some(&Action { handler: libc::SIG_IGN, ..Action::default() }));
                }
                swap_action(Some(&self.displaced));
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

/// Waits a little for threads to leave the handler, whose code may be about to be unloaded.
pub fn drain() {
    let start = wait::now();
    while INSIDE.load(Acquire) != 0 && wait::now() - start < 200 * wait::MILLISECOND {
        wait::nap();
    }
}
