//! A handler for SIGSEGV that looks at each fault, and then does what the program had asked for.
//!
//! It goes in front of the action in force, with the same flags and mask. A program may then put its
//! own in front of ours and pass faults back, and we may go in front of that. So that such a chain
//! never loops, each action that we displace gets an entry point of its own.

use core::ffi::{c_int, c_void};
use core::mem::{transmute, zeroed};
use core::ptr::{null, null_mut, with_exposed_provenance};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicPtr, AtomicUsize};

use libc::{SA_SIGINFO, SIG_DFL, SIG_IGN, SIGSEGV, sigaction, siginfo_t};
use s2alloc_linux::process::keeping_errno;

use crate::os::once::SetOnce;
use crate::os::stack::GuardedStack;
use crate::os::workspace;
use crate::unwind::stack::StackReader;

type FaultHandler = unsafe extern "C" fn(c_int, *mut siginfo_t, *mut c_void);

const ENTRIES: [FaultHandler; 8] =
    [entry::<0>, entry::<1>, entry::<2>, entry::<3>, entry::<4>, entry::<5>, entry::<6>, entry::<7>];

/// The action that each entry point stands in front of.
static DISPLACED: [SetOnce<sigaction>; ENTRIES.len()] = [const { SetOnce::new() }; ENTRIES.len()];
static OBSERVER: SetOnce<fn(usize) -> bool> = SetOnce::new();
/// The stack on which the observer runs, or null while a thread has it. The one that Rust gives its handlers leaves
/// about 4 KiB.
static SPARE: AtomicPtr<GuardedStack> = AtomicPtr::new(null_mut());

/// The right to change the action for SIGSEGV. A process has at most one.
pub struct FaultWatch(());

/// Sets the action if one is given, and answers with the one before.
///
/// # Safety
/// The action's handler must be sound.
unsafe fn exchange(action: Option<&sigaction>) -> Option<sigaction> {
    // SAFETY: zero is a valid action, and both pointers are null or live.
    keeping_errno(|| unsafe {
        let mut before = zeroed();
        (sigaction(SIGSEGV, action.map_or(null(), |action| action), &mut before) == 0).then_some(before)
    })
}

fn current() -> Option<sigaction> {
    // SAFETY: nothing is set.
    unsafe { exchange(None) }
}

fn entry_of(action: &sigaction) -> Option<usize> {
    ENTRIES.iter().position(|&entry| entry as usize == action.sa_sigaction)
}

impl FaultWatch {
    /// Names the function that is shown each faulting address, and answers whether it has reported it. Only the first
    /// call succeeds, and nothing is shown before [`Self::stay_in_front`].
    pub fn new(observer: fn(usize) -> bool) -> Option<Self> {
        OBSERVER.set(observer).then(|| {
            if let Some(stack) = GuardedStack::new().and_then(workspace::place) {
                SPARE.store(stack, Release);
            }
            Self(())
        })
    }

    /// Goes in front of the action in force, unless we are there already or have run out of entry points.
    pub fn stay_in_front(&mut self) -> Option<()> {
        let theirs = current().filter(|action| action.sa_sigaction != SIG_IGN && entry_of(action).is_none())?;
        let is_theirs = |action: &sigaction| action.sa_sigaction == theirs.sa_sigaction;
        let index =
            DISPLACED.iter().position(|displaced| displaced.set(theirs) || displaced.get().is_some_and(is_theirs))?;
        let on_stack = if theirs.sa_sigaction == SIG_DFL { libc::SA_ONSTACK } else { 0 };
        let mut ours = theirs;
        ours.sa_sigaction = ENTRIES[index] as usize;
        ours.sa_flags |= SA_SIGINFO | on_stack;
        // SAFETY: the first handler is ours. The second is one that another thread has just installed.
        unsafe {
            let before = exchange(Some(&ours))?;
            if !is_theirs(&before) {
                exchange(Some(&before));
            }
        }
        Some(())
    }

    /// Steps aside for good, because this code may be about to be unloaded.
    pub fn stop(self) {
        if let Some(index) = current().as_ref().and_then(entry_of) {
            // SAFETY: this is the action that the program had.
            unsafe { exchange(DISPLACED[index].get()) };
        }
    }
}

/// The address that faulted; none if the signal was sent. A program that has saved our handler with
/// `signal` calls it with one argument, so `info` is not trusted.
fn faulting_address(info: usize) -> Option<usize> {
    // SAFETY: the reader is used for three loads, with nothing in between. If `info` is what it should be, they are
    // from the signal's frame on this thread's stack.
    let mut memory = unsafe { StackReader::new() };
    let (number, code) = (memory.word(info)? as c_int, memory.word(info.wrapping_add(8))? as c_int);
    (number == SIGSEGV && code > 0).then(|| memory.word(info.wrapping_add(16)))?
}

/// The start of the function that calls the observer. On a stack, the faulting frame is the first
/// that a signal interrupted beyond this one.
pub fn observing_function() -> usize {
    show as fn(usize, usize) as usize
}

#[inline(never)]
fn show(index: usize, address: usize) {
    /// The last address that was reported, and the entry point that saw it.
    static LAST: [AtomicUsize; 2] = [const { AtomicUsize::new(0) }; 2];
    let passed_back = LAST[0].load(Relaxed) == address && LAST[1].load(Relaxed) != index;
    if !passed_back && OBSERVER.get().is_some_and(|observer| observer(address)) {
        LAST[0].store(address, Relaxed);
        LAST[1].store(index, Relaxed);
    }
}

/// Runs `work` on the spare stack, or if another thread has that, on the caller's.
fn on_spare_stack(work: &mut dyn FnMut()) {
    // SAFETY: the pointer is null or came from a `&'static mut`, and the swap makes it ours alone.
    let Some(stack) = (unsafe { SPARE.swap(null_mut(), Acquire).as_mut() }) else { return work() };
    stack.run(work);
    SPARE.store(stack, Release);
}

unsafe extern "C" fn entry<const INDEX: usize>(number: c_int, info: *mut siginfo_t, context: *mut c_void) {
    let address = faulting_address(info.addr());
    if let Some(address) = address {
        keeping_errno(|| on_spare_stack(&mut || show(INDEX, address)));
    }
    let Some(theirs) = DISPLACED[INDEX].get() else { return };
    let handler = with_exposed_provenance::<()>(theirs.sa_sigaction);
    // SAFETY: the program installed this action, and its flags tell the handler's type.
    unsafe {
        if theirs.sa_sigaction == SIG_DFL {
            // A fault happens again on return, and so ends the process just where it would have.
            sigaction(SIGSEGV, theirs, null_mut());
            if address.is_none() {
                libc::raise(SIGSEGV);
            }
        } else if theirs.sa_flags & SA_SIGINFO != 0 {
            transmute::<*const (), FaultHandler>(handler)(number, info, context);
        } else {
            transmute::<*const (), unsafe extern "C" fn(c_int)>(handler)(number);
        }
    }
}
