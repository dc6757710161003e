//! Waits for the program, which must get each signal once, as it would alone. A signal that is meant to stop it must
//! not cost the faults found so far.
//!
//! The program shares our process group. So it has already got a signal that was sent to the group, and lacks one that
//! was sent to us. The kernel does not say which it was; an idle third member of the group, the witness, does.

use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;
use std::{fs, io, iter, thread};

use libc::c_int;
use rustix::process::{Pid, Signal, getpgid, getpgrp, kill_process};
use s2alloc_inspect::signals::{bit, block, take};

/// Those that stop a job are left out, so that the shell sees us stop too.
const RELAYED: [Signal; 17] = [
    Signal::HUP,
    Signal::INT,
    Signal::QUIT,
    Signal::ABORT,
    Signal::USR1,
    Signal::USR2,
    Signal::PIPE,
    Signal::ALARM,
    Signal::TERM,
    Signal::CONT,
    Signal::URG,
    Signal::XCPU,
    Signal::XFSZ,
    Signal::VTALARM,
    Signal::PROF,
    Signal::WINCH,
    Signal::POWER,
];

/// `timeout` and service managers signal us first, and everyone just after.
const GRACE: Duration = Duration::from_millis(50);

/// A `cat` that waits for the end of its input. It inherits our mask, so the signals that it gets stay pending. It is
/// not a copy of this command, which a signal sent by name would reach too.
struct Witness(Child);

impl Witness {
    fn new() -> Option<Self> {
        let start = |name| {
            let mut cat = Command::new(name);
            cat.env_remove("LD_PRELOAD").stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().ok()
        };
        ["/bin/cat", "cat"].into_iter().find_map(start).map(Self)
    }

    fn pending(&self) -> Option<u64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.0.id())).ok()?;
        u64::from_str_radix(status.lines().find_map(|line| line.strip_prefix("ShdPnd:"))?.trim(), 16).ok()
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// The running program, and the means to pass signals on to it.
pub struct Relay {
    signals: u64,
    child: Child,
    witness: Option<Witness>,
}

impl Relay {
    /// Holds back our signals, and starts the program.
    pub fn start(command: &mut Command) -> io::Result<Self> {
        let signals = RELAYED.iter().fold(0, |set, signal| set | bit(signal.as_raw()));
        block(signals | bit(libc::SIGCHLD));
        // It comes first, or it would miss a signal that the program gets. What it sees before the program's start must
        // not count, so a witness that has seen any is dismissed. That leaves only the instant before the `fork`.
        let witness = Witness::new().filter(|witness| witness.pending() == Some(0));
        Ok(Self { signals, child: command.spawn()?, witness })
    }

    /// Takes the signals that are waiting, each with its `si_code`.
    fn waiting(&self) -> impl Iterator<Item = (c_int, c_int)> {
        iter::from_fn(|| take(self.signals, false))
    }

    /// Waits for the program, and passes on the signals that it would otherwise miss.
    pub fn wait(mut self) -> io::Result<ExitStatus> {
        let pid = Pid::from_raw(self.child.id().cast_signed()).ok_or(io::ErrorKind::InvalidData)?;
        let mut witness = self.witness.take();
        loop {
            witness = witness.or_else(Witness::new);
            if let Some(status) = self.child.try_wait()? {
                return Ok(status);
            }
            let first = take(self.signals | bit(libc::SIGCHLD), true).filter(|&(signal, _)| signal != libc::SIGCHLD);
            let Some(first) = first else { continue };
            thread::sleep(GRACE);
            let mut got: Vec<_> = iter::once(first).chain(self.waiting()).collect();
            let seen = witness.as_ref().and_then(Witness::pending);
            if let Some(seen @ 1..) = seen {
                // Its signals cannot be cleared, so it is replaced; and ours of those that it has just got go with it.
                let spent = std::mem::replace(&mut witness, Witness::new());
                got.extend(iter::from_fn(|| take(seen & self.signals, false)));
                drop(spent);
            }
            // Without a witness, guess: the terminal's signals have a positive code, and all but a hangup go to groups.
            let to_group = |signal, code| match seen {
                Some(seen) => seen & bit(signal) != 0,
                None => code > 0 && signal != libc::SIGHUP,
            };
            let is_in_group = getpgid(Some(pid)) == Ok(getpgrp());
            let missed = got.into_iter().filter(|&(signal, code)| !(is_in_group && to_group(signal, code)));
            let missed = missed.fold(0, |set, (signal, _)| set | bit(signal));
            for signal in RELAYED.into_iter().filter(|signal| missed & bit(signal.as_raw()) != 0) {
                let _ = kill_process(pid, signal);
            }
        }
    }
}
