//! Waits for the program, which must get each signal once, as it would alone. A signal that is meant to stop it must
//! not cost the faults found so far.
//!
//! The program shares our process group. So it has already got a signal that was sent to the group, and lacks one that
//! was sent to us. The kernel does not say which it was; an idle third member of the group, the witness, does.

use std::collections::BTreeSet;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};
use std::{fs, io, iter, mem, thread};

use libc::{SIGCHLD, SIGCONT, c_int};
use rustix::process::{Pid, WaitOptions, getpgid, getpgrp, getpid, set_child_subreaper, wait};
use s2alloc_inspect::signals::{bit, block, send, take, take_course};

/// Every signal that can be held back.
const RELAYED: u64 = !(bit(libc::SIGKILL) | bit(libc::SIGSTOP));
/// These stop us too, or the shell would not see the job stop.
const STOPPING: u64 = bit(libc::SIGTSTP) | bit(libc::SIGTTIN) | bit(libc::SIGTTOU);
const ENDING: u64 = bit(libc::SIGINT) | bit(libc::SIGTERM) | bit(libc::SIGHUP) | bit(libc::SIGQUIT);
/// The nanoseconds between two calls of the caller's work.
const TICK: u64 = 10_000_000;
/// How long processes that the program has left behind are waited for. A daemon never ends.
const PATIENCE: Duration = Duration::from_secs(5);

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
    program: u32,
    witness: Option<Witness>,
    /// The children that we had before, such as a shell's process substitutions.
    strangers: BTreeSet<u32>,
}

/// A signal's number, its `si_code` and its sender.
type Got = (c_int, c_int, u32);

fn children() -> BTreeSet<u32> {
    let list = fs::read_to_string("/proc/thread-self/children").unwrap_or_default();
    list.split_whitespace().filter_map(|id| id.parse().ok()).collect()
}

/// Takes a signal that is meant for the program. What the kernel says of our children is not.
fn take_for_program(set: u64, nanoseconds: u64) -> Option<Got> {
    take(set, nanoseconds).filter(|&(signal, code, _)| signal != SIGCHLD || code <= 0)
}

impl Relay {
    /// Holds back our signals, and starts the program. Its orphans will be our children.
    pub fn start(command: &mut Command) -> io::Result<Self> {
        block(RELAYED);
        let strangers = children();
        let _ = set_child_subreaper(Some(getpid()));
        // It comes first, or it would miss a signal that the program gets. What it sees before the program's start must
        // not count, so a witness that has seen any is dismissed. That leaves only the instant before the `fork`.
        let witness = Witness::new().filter(|witness| witness.pending() == Some(0));
        Ok(Self { program: command.spawn()?.id(), witness, strangers })
    }

    /// Reaps the children that have ended, and gives the program's status if it is one of them.
    fn reap(&mut self) -> io::Result<Option<ExitStatus>> {
        while let Some((child, status)) =
            wait(WaitOptions::NOHANG).map_err(|error| io::Error::from_raw_os_error(error.raw_os_error()))?
        {
            let child = child.as_raw_pid().cast_unsigned();
            if child == self.program {
                return Ok(Some(ExitStatus::from_raw(status.as_raw())));
            }
            // Its ID may soon be another's.
            mem::forget(self.witness.take_if(|witness| witness.0.id() == child));
        }
        Ok(None)
    }

    /// Waits for the program, and passes on the signals that it would otherwise miss. It does the `work` every moment.
    pub fn wait(&mut self, work: &mut dyn FnMut()) -> io::Result<ExitStatus> {
        loop {
            if let Some(status) = self.reap()? {
                self.witness = None;
                return Ok(status);
            }
            work();
            if let Some(first) = take_for_program(RELAYED, TICK) {
                self.pass_on(first);
            }
        }
    }

    fn pass_on(&mut self, first: Got) {
        thread::sleep(GRACE);
        let mut got: Vec<_> = iter::once(first).chain(iter::from_fn(|| take(RELAYED & !bit(SIGCHLD), 0))).collect();
        let seen = self.witness.as_ref().and_then(Witness::pending);
        if seen != Some(0) {
            // Its signals cannot be cleared, so it is replaced; and ours of those that it has just got go with it.
            let spent = mem::replace(&mut self.witness, Witness::new());
            got.extend(iter::from_fn(|| take(seen.unwrap_or(0) & !bit(SIGCHLD), 0)));
            drop(spent);
        }
        // Of a stop and a SIGCONT, the kernel keeps only the later.
        let job_control = |&(signal, ..): &Got| bit(signal) & (STOPPING | bit(SIGCONT)) != 0;
        let last = got.iter().copied().rfind(job_control);
        got.retain(|it| !job_control(it));
        got.extend(last);
        // Without a witness, guess: the terminal's signals have a positive code, and all but a hangup go to groups.
        let to_group = |signal, code| match seen {
            Some(seen) => seen & bit(signal) != 0,
            None => code > 0 && signal != libc::SIGHUP,
        };
        let is_in_group = getpgid(Pid::from_raw(self.program.cast_signed())) == Ok(getpgrp());
        for (signal, code, sender) in got {
            // That is how a server tells its parent that it is ready.
            let is_for_us = sender == self.program && [libc::SIGUSR1, libc::SIGUSR2].contains(&signal);
            if !(is_for_us || is_in_group && to_group(signal, code)) {
                send(self.program, signal);
            }
            if bit(signal) & STOPPING != 0 {
                take_course(signal);
            }
        }
    }

    /// Waits a while for the processes that the program has left behind. Gives the ID and the command line of each that has
    /// not ended.
    pub fn wait_for_orphans(&mut self, work: &mut dyn FnMut()) -> Vec<(u32, Vec<u8>)> {
        let start = Instant::now();
        loop {
            // An error says that there are no children.
            let _ = self.reap();
            let left = &children() - &self.strangers;
            if left.is_empty() || start.elapsed() > PATIENCE || take(ENDING, TICK).is_some() {
                let command = |id| fs::read(format!("/proc/{id}/cmdline")).unwrap_or_default();
                let words = |line: Vec<u8>| {
                    line.strip_suffix(b"\0").unwrap_or(&line).split(|&byte| byte == 0).collect::<Vec<_>>().join(&b' ')
                };
                return left.into_iter().map(|id| (id, words(command(id)))).collect();
            }
            work();
        }
    }
}

/// Takes back the signal that a write of ours has raised by failing so. It is not the program's.
pub fn withdraw_signal(error: &io::Error) {
    match error.raw_os_error() {
        Some(libc::EPIPE) => _ = take(bit(libc::SIGPIPE), 0),
        Some(libc::EFBIG) => _ = take(bit(libc::SIGXFSZ), 0),
        _ => {}
    }
}
