//! Files and sockets that reports go to. None stays open.

use core::ffi::{CStr, c_int};

use crate::sys::syscall::syscall;

/// An open descriptor.
pub struct Descriptor(usize);

impl Drop for Descriptor {
    fn drop(&mut self) {
        // SAFETY: the descriptor is our own.
        let _ = unsafe { syscall(libc::SYS_close, [self.0]) };
    }
}

impl Descriptor {
    fn open(path: &CStr, flags: c_int) -> Option<Self> {
        let flags = (flags | libc::O_WRONLY | libc::O_CLOEXEC | libc::O_NOCTTY | libc::O_NONBLOCK) as usize;
        // SAFETY: the path is a C string.
        unsafe { syscall(libc::SYS_openat, [libc::AT_FDCWD as usize, path.as_ptr() as usize, flags, 0o600]) }
            .ok()
            .map(Self)
    }

    /// The offset in the file at which the last write ended.
    pub fn position(&self) -> Option<usize> {
        // SAFETY: this only asks.
        unsafe { syscall(libc::SYS_lseek, [self.0, 0, libc::SEEK_CUR as usize]) }.ok()
    }
}

/// Adds `bytes` to the end of a file in one `write`, making the file, for its owner only, if there is none.
pub fn append(path: &CStr, bytes: &[u8]) -> Option<Descriptor> {
    let file = Descriptor::open(path, libc::O_CREAT | libc::O_APPEND)?;
    // SAFETY: the kernel only reads `bytes`.
    unsafe { syscall(libc::SYS_write, [file.0, bytes.as_ptr() as usize, bytes.len()]) }.ok()?;
    Some(file)
}

/// Writes `bytes` over part of a file.
pub fn overwrite(path: &CStr, offset: usize, bytes: &[u8]) {
    if let Some(file) = Descriptor::open(path, 0) {
        // SAFETY: the kernel only reads `bytes`.
        let _ = unsafe { syscall(libc::SYS_pwrite64, [file.0, bytes.as_ptr() as usize, bytes.len(), offset]) };
    }
}

/// Sends one datagram to a local socket, without waiting.
pub fn send(path: &CStr, bytes: &[u8]) -> Option<()> {
    let mut address = libc::sockaddr_un { sun_family: libc::AF_UNIX as _, sun_path: [0; 108] };
    let path = path.to_bytes_with_nul();
    address.sun_path.get_mut(..path.len())?.iter_mut().zip(path).for_each(|(to, &from)| *to = from as _);
    let kind = (libc::SOCK_DGRAM | libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK) as usize;
    let (to, to_len) = (&raw const address as usize, size_of_val(&address));
    // SAFETY: the socket is our own, and the kernel only reads `bytes` and `address`.
    unsafe {
        let socket = Descriptor(syscall(libc::SYS_socket, [libc::AF_UNIX as usize, kind]).ok()?);
        syscall(libc::SYS_sendto, [socket.0, bytes.as_ptr() as usize, bytes.len(), 0, to, to_len]).ok().map(drop)
    }
}

/// The process ID.
pub fn process_id() -> usize {
    // SAFETY: this only asks.
    unsafe { syscall(libc::SYS_getpid, []) }.unwrap_or(0)
}
