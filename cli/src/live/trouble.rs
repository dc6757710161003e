//! Why a process cannot be read.

use std::fmt::{self, Display};
use std::{fs, io};

use s2alloc::internal::beacon::LAYOUT;

use crate::failure::{Cause, Failure};

/// It displays as the rest of a sentence about the process. A `String` is the path of a module.
#[derive(Debug)]
pub enum Trouble {
    Missing,
    /// The ID is that of a thread, in this process.
    Thread(u32),
    KernelThread,
    Denied,
    Ended,
    /// It has called `exec`.
    Replaced,
    NoS2alloc,
    NotStarted(String),
    NoBeacon(String),
    Layout(String, u64),
    Unloaded,
    NoProfile,
    /// Its memory makes no sense, in the way given.
    Damaged(String),
    System(io::Error),
}

impl Trouble {
    /// The error that ends the command.
    pub fn of(self, process: u32) -> Failure {
        Failure::new(Cause::Setup, format_args!("process {process} {self}"))
    }
}

impl From<io::Error> for Trouble {
    fn from(error: io::Error) -> Self {
        match error.raw_os_error() {
            Some(libc::EACCES | libc::EPERM) => Self::Denied,
            Some(libc::ENOENT | libc::ESRCH) => Self::Ended,
            _ => Self::System(error),
        }
    }
}

impl Display for Trouble {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Missing => write!(out, "does not exist"),
            Self::Thread(process) => write!(out, "is only a thread of process {process}; give that ID"),
            Self::KernelThread => write!(out, "is a thread of the kernel, and has no heap"),
            Self::Denied => {
                write!(out, "may not be read: that takes the right to ptrace it, which CAP_SYS_PTRACE gives. ")?;
                write!(out, "Its own user has that right only if the process has never changed its IDs, ")?;
                write!(out, "and if Yama's kernel.yama.ptrace_scope is 0")?;
                match fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope") {
                    Ok(scope) => write!(out, " (here it is {})", scope.trim()),
                    Err(_) => Ok(()),
                }
            }
            Self::Ended => write!(out, "has ended"),
            Self::Replaced => write!(out, "has gone on to run another program"),
            Self::NoS2alloc => write!(out, "does not run on s2alloc: the library is neither loaded nor built in"),
            Self::NotStarted(module) => {
                write!(out, "has s2alloc in {module}, but its heap has not started: nothing has been allocated from it")
            }
            Self::NoBeacon(module) => {
                write!(out, "has an older s2alloc in {module}, which cannot be read from outside; ")?;
                write!(out, "restart it on this version")
            }
            Self::Layout(module, layout) => {
                write!(out, "has another version of s2alloc in {module}: its layout is {layout}, ")?;
                write!(out, "and this command reads {LAYOUT}; use the command that came with it")
            }
            Self::Unloaded => write!(out, "has unloaded s2alloc"),
            Self::NoProfile => {
                write!(out, "keeps no heap profile; start it with heap_profile=on in S2ALLOC_OPTIONS")
            }
            Self::Damaged(how) => write!(out, "has damaged records: {how}"),
            Self::System(error) => write!(out, "cannot be read: {error}"),
        }
    }
}
