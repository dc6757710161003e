//! Writing to standard error, a file or a socket, with what is held back for when that fails.
//!
//! A path is opened anew for each message, so that a log can be rotated.

use core::ffi::CStr;

use rustix::fd::AsFd;
use rustix::fs::{FileType, OFlags, Stat, fstat, stat};
use rustix::io::{Errno, pwrite};
use s2alloc_inspect::outlet::{Courier, Kept, Target, quietly, stderr, write_all};
use s2alloc_inspect::signals::is_sandboxed;
use s2alloc_linux::descriptor::Descriptor;

use crate::sys::Lock;

struct Spares {
    stderr: Option<Kept>,
    /// The log file, as it was last opened.
    file: Option<Kept>,
    courier: Option<Courier>,
}

/// Nothing waits for this lock, so it needs no care in a signal handler or around a fork.
static SPARES: Lock<Spares> = Lock::new(Spares { stderr: None, file: None, courier: None });

fn with_spares<R>(work: impl FnOnce(&mut Spares) -> R) -> Option<R> {
    SPARES.try_lock().map(|mut spares| work(&mut spares))
}

/// The reader of anything else would notice that we hold it open.
fn is_regular(status: Stat) -> bool {
    FileType::from_raw_mode(status.st_mode) == FileType::RegularFile
}

/// Keeps a copy of standard error, which many programs close on their way out. The reader of a pipe waits for
/// it only if there `will_be_more` to read.
pub fn keep_stderr(will_be_more: bool) {
    with_spares(|spares| {
        spares.stderr = Kept::new(stderr()).and_then(if will_be_more { Some } else { Kept::loosened })
    });
}

/// Keeps the log file open if it exists, for when its path or the right to it is gone.
pub fn keep_file(path: &CStr) {
    if stat(path).is_ok_and(is_regular) {
        Descriptor::open(path, OFlags::WRONLY | OFlags::APPEND).inspect(keep);
    }
}

fn keep(file: &Descriptor) {
    if !is_sandboxed() && fstat(file).is_ok_and(is_regular) {
        with_spares(|spares| spares.file = Kept::new(file.as_fd()).or(spares.file.take()));
    }
}

/// The child of a fork may be a daemon, whose starter waits for the end of its standard error.
pub fn enter_child() {
    if !is_sandboxed() {
        with_spares(|spares| {
            spares.stderr = spares.stderr.take().and_then(Kept::loosened).filter(|kept| !kept.is_awaited())
        });
    }
}

/// Closes what was kept.
pub fn release() {
    with_spares(|spares| (spares.stderr, spares.file) = (None, None));
}

/// Writes to standard error, or if that is closed, to what it was.
pub fn to_stderr(message: &[u8]) {
    if write_all(stderr(), message) == Err(Errno::BADF) {
        with_spares(|spares| spares.stderr.as_ref().map(|kept| kept.write(message)));
    }
}

/// Sends a message to the log, and answers whether it got there.
pub fn deliver(target: Target, message: &[u8]) -> bool {
    let Err(error) = target.deliver(message).map(|opened| keep(&opened)) else { return true };
    let otherwise = |Spares { file, courier, .. }: &mut Spares| {
        if file.as_ref().is_some_and(|file| file.write(message)) {
            return true;
        }
        if error != Errno::MFILE {
            return false;
        }
        *courier = courier.take().or_else(Courier::new);
        courier.as_mut().is_some_and(|courier| courier.deliver(target, message))
    };
    with_spares(otherwise) == Some(true)
}

/// Adds a message to a file, and tells where it ends.
pub fn append(path: &CStr, message: &[u8]) -> Option<usize> {
    Target::File(path).deliver(message).ok()?.position()
}

/// Writes `bytes` over part of a file.
pub fn overwrite(path: &CStr, offset: usize, bytes: &[u8]) -> Option<()> {
    let file = Descriptor::open(path, OFlags::WRONLY)?;
    quietly(|| pwrite(&file, bytes, offset as u64)).ok().map(drop)
}
