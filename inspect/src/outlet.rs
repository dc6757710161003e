//! Ways for a report to leave a process that has closed its standard error, used up its descriptors or given up its
//! rights. None of them raises a signal.
#![allow(unsafe_code)]

use core::ffi::CStr;
use core::ptr::null_mut;
use core::sync::atomic::AtomicU64;

use rustix::fd::{AsFd, BorrowedFd, IntoRawFd, RawFd};
use rustix::fs::{CWD, FileType, Mode, OFlags, Stat, fstat, openat};
use rustix::io::{self, Errno, FdFlags, Result};
use rustix::mm::{MapFlags, ProtFlags, mmap};
use rustix::net::{self, AddressFamily, SendFlags, SocketAddrUnix, SocketFlags, SocketType};
use s2alloc_linux::descriptor::Descriptor;
use s2alloc_linux::output::{self, patiently};

use crate::os::path::short_path;
use crate::os::signals::HeldWriteSignals;
use crate::os::stack::GuardedStack;
use crate::os::task::run_apart;

/// Standard error, which may be closed.
pub fn stderr() -> BorrowedFd<'static> {
    // SAFETY: anyone may write to this descriptor. If it is closed, the write fails.
    unsafe { BorrowedFd::borrow_raw(libc::STDERR_FILENO) }
}

/// Standard output, which may be closed.
pub fn stdout() -> BorrowedFd<'static> {
    // SAFETY: anyone may write to this descriptor. If it is closed, the write fails.
    unsafe { BorrowedFd::borrow_raw(libc::STDOUT_FILENO) }
}

/// Runs a call that writes, and takes back the signal that comes with its failure.
pub fn quietly<R>(write: impl FnOnce() -> Result<R>) -> Result<R> {
    let held = HeldWriteSignals::new();
    write().inspect_err(|&error| match (error, &held) {
        (Errno::PIPE, Some(held)) => held.withdraw(libc::SIGPIPE),
        (Errno::FBIG, Some(held)) => held.withdraw(libc::SIGXFSZ),
        _ => {}
    })
}

/// [`output::write_all`], which raises no signal.
pub fn write_all(file: BorrowedFd, bytes: &[u8]) -> Result<()> {
    quietly(|| output::write_all(file, bytes))
}

/// Something that is opened for each message.
#[derive(Clone, Copy)]
pub enum Target<'a> {
    /// A file, which is made if there is none.
    File(&'a CStr),
    /// A local socket of either kind, as for `syslog`.
    Socket(&'a CStr),
}

impl Target<'_> {
    /// Sends one message, and gives the descriptor that it went through.
    pub fn deliver(self, message: &[u8]) -> Result<Descriptor> {
        match self {
            Self::File(path) => {
                let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::APPEND;
                let flags = flags | OFlags::CLOEXEC | OFlags::NOCTTY | OFlags::NONBLOCK;
                let file = Descriptor::from(openat(CWD, path, flags, Mode::RUSR | Mode::WUSR)?);
                write_all(file.as_fd(), message).map(|()| file)
            }
            Self::Socket(path) => {
                let address = SocketAddrUnix::new(path)?;
                let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
                let open = |kind| net::socket_with(AddressFamily::UNIX, kind, flags, None).map(Descriptor::from);
                let socket = open(SocketType::DGRAM)?;
                match patiently(socket.as_fd(), || net::sendto(&socket, message, SendFlags::NOSIGNAL, &address)) {
                    Err(Errno::PROTOTYPE) => drop(socket),
                    sent => return sent.map(|_| socket),
                }
                let socket = open(SocketType::STREAM)?;
                patiently(socket.as_fd(), || net::connect(&socket, &address))?;
                write_all(socket.as_fd(), message)?;
                // On a stream, a NUL ends the message.
                let _ = net::send(&socket, &[0], SendFlags::NOSIGNAL);
                Ok(socket)
            }
        }
    }
}

/// Delivers messages for a process that can open nothing more.
pub struct Courier(GuardedStack);

impl Courier {
    /// A courier, if there is memory for its stack, which is never given back.
    pub fn new() -> Option<Self> {
        GuardedStack::new().map(Self)
    }

    /// Sends the message from a short-lived process, which makes room in its own copy of the table of descriptors.
    pub fn deliver(&mut self, target: Target, message: &[u8]) -> bool {
        let mut is_delivered = false;
        let mut errand = || {
            // SAFETY: the descriptor is closed only in a table that this process has to itself, and does not use.
            unsafe { io::close(0) };
            is_delivered = target.deliver(message).is_ok();
        };
        // SAFETY: the errand makes only system calls and sets one flag, so it may be cut short anywhere.
        unsafe { run_apart(&mut self.0, &mut errand) };
        is_delivered
    }
}

/// A copy of a descriptor, which the program does not know of. The program may close it and reuse its number, so it is
/// touched only while that number still names the same file.
pub struct Kept {
    number: RawFd,
    file: (u64, u64),
    /// Whether it only names a pipe, which must be opened again to be written.
    is_name: bool,
}

impl Kept {
    /// Copies `file` to a high number, out of the way of those that the program expects to get or a script picks.
    pub fn new(file: BorrowedFd) -> Option<Self> {
        let Stat { st_dev, st_ino, .. } = fstat(file).ok()?;
        let copy = [1013, 59, 3].into_iter().find_map(|least| io::fcntl_dupfd_cloexec(file, least).ok())?;
        Some(Self { number: copy.into_raw_fd(), file: (st_dev, st_ino), is_name: false })
    }

    fn get(&self) -> Option<(BorrowedFd<'_>, Stat)> {
        // SAFETY: it is only asked about, until it has proved to be ours.
        let file = unsafe { BorrowedFd::borrow_raw(self.number) };
        let status = fstat(file).ok().filter(|status| (status.st_dev, status.st_ino) == self.file)?;
        io::fcntl_getfd(file).ok()?.contains(FdFlags::CLOEXEC).then_some((file, status))
    }

    fn reopen(&self, flags: OFlags) -> Option<Descriptor> {
        Descriptor::open(short_path(&mut [0; 64], format_args!("/proc/self/fd/{}", self.number))?, flags)
    }

    /// Writes a message, unless the file has been closed or deleted.
    pub fn write(&self, message: &[u8]) -> bool {
        let Some((file, _)) = self.get().filter(|(_, status)| status.st_nlink != 0) else { return false };
        if self.is_name {
            return self.reopen(OFlags::WRONLY).is_some_and(|pipe| write_all(pipe.as_fd(), message).is_ok());
        }
        write_all(file, message).is_ok()
    }

    /// The same file, held if it is a pipe so that its reader does not wait for us to close it.
    pub fn loosened(self) -> Option<Self> {
        if self.is_name || self.kind()? != FileType::Fifo {
            return Some(self);
        }
        let mut name = Self::new(self.reopen(OFlags::PATH)?.as_fd())?;
        name.is_name = true;
        Some(name)
    }

    /// Whether a reader may be waiting for us to close it.
    pub fn is_awaited(&self) -> bool {
        !self.is_name && self.kind() != Some(FileType::RegularFile)
    }

    fn kind(&self) -> Option<FileType> {
        Some(FileType::from_raw_mode(self.get()?.1.st_mode))
    }
}

impl Drop for Kept {
    fn drop(&mut self) {
        if self.get().is_some() {
            // SAFETY: it is still our own, and is not used again.
            unsafe { io::close(self.number) };
        }
    }
}

/// Maps a whole file for good, shared with the other processes that do. No descriptor stays open.
pub fn share(path: &CStr) -> Option<&'static [AtomicU64]> {
    let file = Descriptor::open(path, OFlags::RDWR)?;
    let len = usize::try_from(fstat(&file).ok()?.st_size).ok()?;
    // SAFETY: the mapping is new, aligned and never unmapped, and atomics may be changed by anyone.
    unsafe {
        let start = mmap(null_mut(), len, ProtFlags::READ | ProtFlags::WRITE, MapFlags::SHARED, &file, 0).ok()?;
        Some(core::slice::from_raw_parts(start.cast(), len / size_of::<AtomicU64>()))
    }
}

#[cfg(test)]
mod tests {
    use std::ffi::CString;
    use std::io::Read;
    use std::os::unix::net::{UnixDatagram, UnixListener};
    use std::vec::Vec;
    use std::{env, format, fs, process};

    use super::*;

    #[test]
    fn messages_wait_for_a_reader_that_is_behind() {
        const MESSAGES: usize = 1000;
        let path = format!("{}/s2alloc-slow-socket-{}", env::temp_dir().display(), process::id());
        let (reader, name) = (UnixDatagram::bind(&path).unwrap(), CString::new(&*path).unwrap());
        let sender =
            std::thread::spawn(move || (0..MESSAGES).all(|_| Target::Socket(&name).deliver(b"report").is_ok()));
        std::thread::sleep(core::time::Duration::from_millis(200));
        std::thread::spawn(move || while reader.recv(&mut [0; 6]).is_ok() {});
        assert!(sender.join().unwrap());
        fs::remove_file(path).unwrap();
    }

    #[test]
    fn a_socket_of_either_kind_gets_the_message() {
        let path = format!("{}/s2alloc-socket-{}", env::temp_dir().display(), process::id());
        let send = || {
            Target::Socket(&CString::new(&*path).unwrap()).deliver(b"report").map(drop).unwrap();
            fs::remove_file(&path).unwrap();
        };
        let (datagrams, mut datagram) = (UnixDatagram::bind(&path).unwrap(), [0; 6]);
        send();
        datagrams.recv(&mut datagram).unwrap();
        let (streams, mut stream) = (UnixListener::bind(&path).unwrap(), Vec::new());
        send();
        streams.accept().unwrap().0.read_to_end(&mut stream).unwrap();
        assert_eq!((&datagram, &stream[..]), (b"report", &b"report\0"[..]));
    }
}
