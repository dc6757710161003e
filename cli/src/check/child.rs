//! Waits for the program. A signal that is meant to stop it must not cost the faults found so far.

use std::process::{Child, ExitStatus};
use std::{io, thread};

use rustix::process::{Pid, Signal, kill_process};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;

/// Waits for `child`, and passes on the signals that are sent to this process meanwhile.
pub fn wait(mut child: Child) -> io::Result<ExitStatus> {
    // The handlers come after the child, which so inherits the signals that our own parent had us ignore.
    // Were SIGCHLD among those, there would be no status to wait for.
    let mut signals =
        SignalsInfo::<WithRawSiginfo>::new([SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2])?;
    let pid = Pid::from_raw(child.id().cast_signed()).ok_or(io::ErrorKind::InvalidData)?;
    let handle = signals.handle();
    thread::spawn(move || {
        // What the terminal sends comes from the kernel, with a positive code, and reaches the child by itself.
        let sent = signals.forever().filter(|info| info.si_code <= 0);
        for signal in sent.filter_map(|info| Signal::from_named_raw(info.si_signo)) {
            let _ = kill_process(pid, signal);
        }
    });
    let status = child.wait();
    handle.close();
    status
}
