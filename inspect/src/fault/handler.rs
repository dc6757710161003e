//! A signal handler that shows each trap to an observer, and then does what the program had asked for.
//!
//! It goes in front of the action in force, with the same flags and mask. A program may then put its
//! own in front of ours and pass faults back, and we may go in front of that. So that such a chain
//! never loops, each handler that we displace gets an entry point of its own.
#![allow(unsafe_code)]

use core::ffi::{c_int, c_void};
use core::mem::{transmute, zeroed};
use core::ptr::{null_mut, with_exposed_provenance, with_exposed_provenance_mut};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};

use libc::{SA_ONSTACK, SA_RESETHAND, SA_SIGINFO, SIG_DFL, SIG_IGN, sigaction, siginfo_t};
use linux_raw_sys::general::{__NR_madvise, MADV_GUARD_REMOVE, SIG_UNBLOCK};
use rustix::mm::{MprotectFlags, mprotect};
use s2alloc_linux::process::{keeping_errno, kernel_page};
use s2alloc_linux::syscall::syscall;

use super::action::{current, exchange};
use super::ending;
use super::trap::{self, Observer, Trap, Verdict};
use crate::os::once::SetOnce;
use crate::os::signals::{bit, change_mask};
use crate::os::stack::GuardedStack;
use crate::os::workspace;

type Handler = unsafe extern "C" fn(c_int, *mut siginfo_t, *mut c_void);

const ENTRIES: [Handler; 8] =
    [entry::<0>, entry::<1>, entry::<2>, entry::<3>, entry::<4>, entry::<5>, entry::<6>, entry::<7>];

/// The handler that each entry point stands in front of, and whether that takes three arguments.
static DISPLACED: [SetOnce<(usize, bool)>; ENTRIES.len()] = [const { SetOnce::new() }; ENTRIES.len()];
static OBSERVER: SetOnce<Observer> = SetOnce::new();
/// The stack on which the observer runs, or null while a thread has it. The one that Rust gives its handlers leaves
/// about 4 KiB.
static SPARE: AtomicPtr<GuardedStack> = AtomicPtr::new(null_mut());
/// Whether the action for SIGSEGV is one that the kernel resets when it runs.
static RUNS_ONCE: AtomicBool = AtomicBool::new(false);

/// Names the observer, and answers whether it is the first.
pub fn observe(observer: Observer) -> bool {
    let is_first = OBSERVER.set(observer);
    if is_first {
        // The default action always has an entry point.
        DISPLACED[0].set((SIG_DFL, false));
        if let Some(stack) = GuardedStack::new().and_then(workspace::place) {
            SPARE.store(stack, Release);
        }
    }
    is_first
}

/// What `handler` stands in front of, if it is ours.
pub fn behind(handler: usize) -> Option<(usize, bool)> {
    DISPLACED[ENTRIES.iter().position(|&entry| entry as usize == handler)?].get().copied()
}

/// Makes an action of ours into the one that it displaced, and answers whether it was ours.
pub fn unwrap(action: &mut sigaction) -> bool {
    let Some((handler, takes_three)) = behind(action.sa_sigaction) else { return false };
    action.sa_sigaction = handler;
    action.sa_flags &= !(if takes_three { 0 } else { SA_SIGINFO } | if handler == SIG_DFL { SA_ONSTACK } else { 0 });
    true
}

/// Goes in front of the action for `signal`, unless we are there already or have run out of entry points. Only
/// SIGSEGV is of interest while the program has a handler.
pub fn go_in_front(signal: c_int) -> Option<()> {
    let theirs = current(signal).filter(|it| it.sa_sigaction != SIG_IGN && behind(it.sa_sigaction).is_none())?;
    let is_default = theirs.sa_sigaction == SIG_DFL;
    (is_default || signal == libc::SIGSEGV).then_some(())?;
    let displaced = (theirs.sa_sigaction, !is_default && theirs.sa_flags & SA_SIGINFO != 0);
    let index = DISPLACED.iter().position(|place| place.set(displaced) || place.get() == Some(&displaced))?;
    if signal == libc::SIGSEGV {
        RUNS_ONCE.store(theirs.sa_flags & SA_RESETHAND != 0, Relaxed);
    }
    let mut ours = theirs;
    ours.sa_sigaction = ENTRIES[index] as usize;
    ours.sa_flags |= SA_SIGINFO | if is_default { SA_ONSTACK } else { 0 };
    // SAFETY: the first handler is ours. The second is one that another thread has just installed.
    unsafe {
        let before = exchange(signal, Some(&ours))?;
        if before.sa_sigaction != theirs.sa_sigaction {
            exchange(signal, Some(&before));
        }
    }
    Some(())
}

/// The start of the function that calls the observer. On a stack, the faulting frame is the first
/// that a signal interrupted beyond this one.
pub fn observing_function() -> usize {
    observing as fn(&mut dyn FnMut()) as usize
}

#[inline(never)]
fn observing(work: &mut dyn FnMut()) {
    work();
    // The call must not become a jump.
    core::hint::black_box(());
}

fn show(index: usize, trap: &Trap) -> Verdict {
    /// The last address that was reported, inverted so that no scan finds it, and the entry point that saw it.
    static LAST: [AtomicUsize; 2] = [const { AtomicUsize::new(0) }; 2];
    let address = !trap.address.unwrap_or(0);
    if LAST[0].load(Relaxed) == address && LAST[1].load(Relaxed) != index {
        return Verdict::Reported;
    }
    let verdict = OBSERVER.get().map_or(Verdict::Foreign, |observer| (observer.explain)(trap));
    if verdict == Verdict::Reported && trap.address.is_some() {
        LAST[0].store(address, Relaxed);
        LAST[1].store(index, Relaxed);
    }
    verdict
}

/// Runs `work` on the spare stack, or if another thread has that, on the caller's.
pub(super) fn on_spare_stack(work: &mut dyn FnMut()) {
    // SAFETY: the pointer is null or came from a `&'static mut`, and the swap makes it ours alone.
    let Some(stack) = (unsafe { SPARE.swap(null_mut(), Acquire).as_mut() }) else { return work() };
    stack.run(work);
    SPARE.store(stack, Release);
}

/// Lets the access that has just faulted at `address` succeed, whichever kind of guard stopped it.
fn open(address: usize) -> bool {
    let page = address / kernel_page() * kernel_page();
    // SAFETY: the page only gains access, and a marker has no contents.
    unsafe {
        let _ = syscall(__NR_madvise, [page, kernel_page(), MADV_GUARD_REMOVE as usize]);
        mprotect(with_exposed_provenance_mut(page), kernel_page(), MprotectFlags::READ | MprotectFlags::WRITE).is_ok()
    }
}

/// Puts back an action that the kernel has reset, since the program's handler has not had its one turn.
fn rearm(signal: c_int, index: usize) {
    if let Some(action) = RUNS_ONCE.load(Relaxed).then(|| current(signal)).flatten() {
        // SAFETY: this is the action that has just run.
        unsafe { exchange(signal, Some(&sigaction { sa_sigaction: ENTRIES[index] as usize, ..action })) };
    }
}

unsafe extern "C" fn entry<const INDEX: usize>(signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
    let Some(&(handler, takes_three)) = DISPLACED[INDEX].get() else { return };
    if let Some((pc, observer)) = trap::hit(signal, info.addr(), context.addr()).zip(OBSERVER.get()) {
        keeping_errno(|| on_spare_stack(&mut || observing(&mut || (observer.see_hit)(pc))));
        return rearm(signal, INDEX);
    }
    let mut trap = Trap::read(signal, info.addr(), context.addr(), handler == SIG_DFL);
    if ending::STOPS.contains(&signal) {
        let is_raised = trap.take().is_some_and(|trap| trap.is_raised);
        // SAFETY: only the kernel calls a handler that stands for the default action.
        if handler == SIG_DFL && !unsafe { ending::before_stop(signal, context.addr(), is_raised) } {
            return;
        }
    }
    if let Some(trap) = trap.as_ref().filter(|trap| OBSERVER.get().is_some_and(|it| (it.is_concerned)(trap))) {
        let mut verdict = Verdict::Foreign;
        keeping_errno(|| on_spare_stack(&mut || observing(&mut || verdict = show(INDEX, trap))));
        if verdict == Verdict::Excused && trap.address.is_some_and(open) {
            return rearm(signal, INDEX);
        }
    }
    let theirs = with_exposed_provenance::<()>(handler);
    // SAFETY: zero is the default action. The program installed any other, and its flags told the handler's type.
    unsafe {
        if handler == SIG_DFL {
            // A fault happens again on return, and so ends the process just where it would have.
            exchange(signal, Some(&zeroed()));
            if !trap.is_some_and(|trap| trap.recurs && signal == libc::SIGSEGV) {
                libc::raise(signal);
                if ending::STOPS.contains(&signal) {
                    // The mask that comes back on return may block it, as after `sigsuspend`.
                    change_mask(SIG_UNBLOCK, bit(signal));
                }
            }
        } else if takes_three {
            transmute::<*const (), Handler>(theirs)(signal, info, context);
        } else {
            transmute::<*const (), unsafe extern "C" fn(c_int)>(theirs)(signal);
        }
    }
}
