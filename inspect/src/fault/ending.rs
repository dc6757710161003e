//! Having the last word when the process ends without its destructors: by `_exit`, or by a signal that asks it to.
#![allow(unsafe_code)]

use core::ffi::c_int;
use core::mem::transmute;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use s2alloc_linux::process::{keeping_errno, process_id};

use super::handler::on_spare_stack;
use crate::identity;
use crate::image::{Detour, detour_libc};
use crate::os::once::SetOnce;
use crate::os::timer::send_later;
use crate::os::wait::MILLISECOND;
use crate::threads::position::{ThreadPosition, with_position};

/// The signals by which a server is stopped.
pub(super) const STOPS: [c_int; 2] = [libc::SIGTERM, libc::SIGINT];
/// A signal is put off at most so many times.
const DELAYS: usize = 100;

/// Does what is due at the end, for a thread whose stack is live from this address up. It answers false, having done nothing,
/// if it has interrupted the allocator.
pub type LastWord = fn(usize) -> bool;

static LAST_WORD: SetOnce<LastWord> = SetOnce::new();

crate::sealed! {
    static EXITS: [Detour; 2] = [Detour::new(c"_exit", exit::<0> as *const ()), Detour::new(c"_Exit", exit::<1> as *const ())];
}

/// # Safety
/// The heap is starting.
pub(super) unsafe fn watch_exits(last_word: LastWord) {
    LAST_WORD.set(last_word);
    // SAFETY: each calls libc's.
    unsafe { detour_libc(&EXITS) };
}

/// Answers false if it is too early.
fn speak(stack: usize) -> bool {
    // The child of a `vfork` shares a heap that is still in use.
    let Some(last_word) = LAST_WORD.get().filter(|_| process_id() == identity::process()) else { return true };
    let mut is_done = false;
    keeping_errno(|| on_spare_stack(&mut || is_done = last_word(stack)));
    is_done
}

unsafe extern "C" fn exit<const WHICH: usize>(status: c_int) -> ! {
    // Other threads may hold the heap's locks, try after try.
    with_position(|position| _ = (0..DELAYS).any(|_| speak(position.stack)));
    // SAFETY: this is the function that the caller meant.
    unsafe { transmute::<usize, unsafe extern "C" fn(c_int) -> !>(EXITS[WHICH].original())(status) }
}

/// For a handler of one of the [`STOPS`], which is about to end the process. Answers whether it may; if not, the signal comes
/// again in a moment. It always may if the signal `is_raised` by the process itself.
///
/// # Safety
/// `context` is the handler's third argument.
pub(super) unsafe fn before_stop(signal: c_int, context: usize, is_raised: bool) -> bool {
    static DELAYED: AtomicUsize = AtomicUsize::new(0);
    // SAFETY: the caller vouches for it.
    let position = unsafe { ThreadPosition::interrupted(context) };
    if is_raised {
        // The program does not expect `raise` to return.
        let _ = (0..DELAYS).any(|_| speak(position.stack));
        return true;
    }
    speak(position.stack)
        || DELAYED.fetch_add(1, Relaxed) >= DELAYS
        || send_later(signal, [0, MILLISECOND as u64]).is_none()
}
