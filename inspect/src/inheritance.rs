//! What the `s2alloc` command got from its parent, and hands on to the program.
//!
//! Before `main`, Rust's runtime ignores SIGPIPE and opens any standard descriptor that is closed; and `Command` gives
//! each child the default for SIGPIPE. So the state is noted before the runtime starts, and put back just before `exec`.
#![allow(unsafe_code)]

use libc::c_int;
use linux_raw_sys::general::SIG_SETMASK;

use crate::os::once::SetOnce;
use crate::os::signals::{block, change_mask};

struct Inherited {
    mask: u64,
    /// The signals whose actions the command changes, and whether each was ignored. `exec` sees to the others.
    ignored: [(c_int, bool); 2],
    closed: [bool; 3],
}

static INHERITED: SetOnce<Inherited> = SetOnce::new();

/// Notes the state, and then makes sure that children can be waited for.
pub extern "C" fn note() {
    // SAFETY: these calls install no handler, and `F_GETFD` changes nothing.
    unsafe {
        let ignored = [(libc::SIGPIPE, libc::SIG_IGN), (libc::SIGCHLD, libc::SIG_DFL)]
            .map(|(signal, ours)| (signal, libc::signal(signal, ours) == libc::SIG_IGN));
        let closed = [0, 1, 2].map(|number| libc::fcntl(number, libc::F_GETFD) < 0);
        INHERITED.set(Inherited { mask: block(0).unwrap_or(0), ignored, closed });
    }
}

/// Puts back what [`note`] found. It is async-signal-safe.
///
/// # Safety
/// Nothing owns a standard descriptor that was closed then.
pub unsafe fn restore() {
    let Some(inherited) = INHERITED.get() else { return };
    for (signal, is_ignored) in inherited.ignored {
        // SAFETY: this installs no handler.
        unsafe { libc::signal(signal, if is_ignored { libc::SIG_IGN } else { libc::SIG_DFL }) };
    }
    for (number, _) in (0..).zip(inherited.closed).filter(|&(_, is_closed)| is_closed) {
        // SAFETY: the caller vouches for it.
        unsafe { libc::close(number) };
    }
    change_mask(SIG_SETMASK, inherited.mask);
}

/// Makes a `std::process::Command` start with the signal actions, the mask and the closed standard descriptors that
/// this process started with.
///
/// It is a macro because this crate has no `std`, and so that only a program that uses it runs its constructor.
#[macro_export]
macro_rules! hand_on_inheritance {
    ($command:expr) => {{
        #[used]
        #[unsafe(link_section = ".init_array")]
        static NOTE: extern "C" fn() = $crate::inheritance::note;

        let command: &mut ::std::process::Command = $command;
        // SAFETY: `restore` is async-signal-safe. What it closes is the runtime's `/dev/null`, which nothing owns.
        unsafe {
            ::std::os::unix::process::CommandExt::pre_exec(command, || {
                $crate::inheritance::restore();
                Ok(())
            })
        };
    }};
}
