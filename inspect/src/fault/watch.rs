//! Keeping our handler in front of the program's.
//!
//! Where libc's functions can be detoured, ours goes back in front within each call that displaces it, and the program is
//! told only of its own. That takes no system call that the program has not just made itself.
#![allow(unsafe_code)]

use core::ffi::c_int;
use core::mem::transmute;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use libc::{SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGTRAP, sigaction};

use super::action::{Sigaction, current, exchange};
use super::trap::Observer;
use super::{alternate, ending, handler, masks};
use crate::image::{self, Detour, detour_libc};
use crate::os::signals::bit;

const CRASHES: [c_int; 6] = [SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGABRT];

/// The signals whose handlers we stay in front of.
static WATCHED: AtomicU64 = AtomicU64::new(0);

crate::sealed! {
    /// Every function of libc's that installs a handler.
    static SETTERS: [Detour; 8] = [
        Detour::new(c"sigaction", set_action::<0> as *const ()),
        Detour::new(c"__sigaction", set_action::<1> as *const ()),
        Detour::new(c"signal", set_handler::<2> as *const ()),
        Detour::new(c"ssignal", set_handler::<3> as *const ()),
        Detour::new(c"bsd_signal", set_handler::<4> as *const ()),
        Detour::new(c"sysv_signal", set_handler::<5> as *const ()),
        Detour::new(c"__sysv_signal", set_handler::<6> as *const ()),
        Detour::new(c"sigset", set_handler::<7> as *const ()),
    ];
}

/// libc's `sigaction`, once ours stands in front of it; or zero.
pub(super) fn original_sigaction() -> usize {
    SETTERS[0].original()
}

fn follow(signal: c_int) {
    if WATCHED.load(Relaxed) & bit(signal) != 0 {
        handler::go_in_front(signal);
    }
}

unsafe extern "C" fn set_action<const WHICH: usize>(
    signal: c_int,
    action: *const sigaction,
    before: *mut sigaction,
) -> c_int {
    // SAFETY: these are the caller's arguments, for the function that it meant, which fills in `before`.
    unsafe {
        let mut action = (!action.is_null()).then(|| action.read());
        action.iter_mut().for_each(|action| masks::to_kernel(&mut action.sa_mask));
        let given = action.as_ref().map_or(core::ptr::null(), core::ptr::from_ref);
        let answer = transmute::<usize, Sigaction>(SETTERS[WHICH].original())(signal, given, before);
        if answer == 0 {
            if let Some(before) = before.as_mut() {
                handler::unwrap(before);
                masks::to_program(&mut before.sa_mask);
            }
            if action.is_some() {
                follow(signal);
            }
        }
        answer
    }
}

unsafe extern "C" fn set_handler<const WHICH: usize>(signal: c_int, new: usize) -> usize {
    // SAFETY: these are the caller's arguments, for the function that it meant.
    let before = unsafe {
        transmute::<usize, unsafe extern "C" fn(c_int, usize) -> usize>(SETTERS[WHICH].original())(signal, new)
    };
    follow(signal);
    handler::behind(before).map_or(before, |(theirs, _)| theirs)
}

/// What a watch sees besides SIGSEGV, where libc's functions can be detoured.
#[derive(Clone, Copy)]
pub struct Scope {
    /// Each other signal that is about to end the process as a crash.
    pub crashes: bool,
    /// SIGSEGV in threads that would have it blocked.
    pub all_threads: bool,
    /// What runs at `_exit`, and when SIGTERM or SIGINT is about to end the process.
    pub last_word: Option<ending::LastWord>,
}

/// The right to change the action for SIGSEGV. A process has at most one.
pub struct FaultWatch {
    is_detoured: bool,
    may_be_unloaded: bool,
}

impl FaultWatch {
    /// Names the observer that is shown each SIGSEGV, and what else is in `scope`.
    /// Only the first call succeeds, and it is for the start of the heap. Unless the watch
    /// [looks after itself](Self::is_automatic), nothing is shown before [`Self::stay_in_front`], and then only SIGSEGV.
    pub fn new(observer: Observer, scope: Scope) -> Option<Self> {
        handler::observe(observer).then_some(())?;
        let bound = core::hint::black_box(sigaction as Sigaction as usize);
        // SAFETY: each calls libc's, and hides our handler.
        let is_detoured = unsafe { detour_libc(&SETTERS) };
        // A program with the allocator in it may have had its calls taken by a preloaded copy, which ours then do not see.
        let is_detoured = is_detoured && (bound == SETTERS[0].original() || !image::program_holds_allocator());
        let signals = if scope.crashes { &CRASHES[..] } else { &CRASHES[..1] };
        let signals = signals.iter().copied().chain(ending::STOPS.into_iter().filter(|_| scope.last_word.is_some()));
        if is_detoured {
            WATCHED.store(signals.clone().fold(0, |set, signal| set | bit(signal)), Relaxed);
            signals.for_each(follow);
            if scope.crashes {
                alternate::give_every_thread_a_stack();
            }
            // SAFETY: libc could be detoured, so no other thread is loading a library.
            unsafe {
                if scope.all_threads {
                    masks::keep_faults_unblocked();
                }
                if let Some(last_word) = scope.last_word {
                    ending::watch_exits(last_word);
                }
            }
        }
        Some(Self { is_detoured, may_be_unloaded: !image::is_never_unloaded() })
    }

    /// Whether it stays in front by itself.
    pub fn is_automatic(&self) -> bool {
        self.is_detoured
    }

    /// Whether the handler's code may go before the process does.
    pub fn may_be_unloaded(&self) -> bool {
        self.may_be_unloaded
    }

    /// Goes in front of the action for SIGSEGV, if that can be done.
    pub fn stay_in_front(&mut self) {
        handler::go_in_front(SIGSEGV);
    }

    /// Steps aside for good, if this code may be about to be unloaded.
    pub fn stop(self) {
        if self.may_be_unloaded
            && let Some(mut action) = current(SIGSEGV)
            && handler::unwrap(&mut action)
        {
            // SAFETY: this is the action that the program had.
            unsafe { exchange(SIGSEGV, Some(&action)) };
        }
    }
}
