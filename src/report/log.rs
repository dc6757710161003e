//! Files and sockets that reports go to. None stays open.

use core::ffi::CStr;

use rustix::fs::OFlags;
use rustix::io::{pwrite, write};
use rustix::net::{AddressFamily, SendFlags, SocketAddrUnix, SocketFlags, SocketType, sendto, socket_with};
use s2alloc_linux::descriptor::Descriptor;

/// Adds `bytes` to the end of a file in one `write`, making the file if there is none.
pub fn append(path: &CStr, bytes: &[u8]) -> Option<Descriptor> {
    let file = Descriptor::open(path, OFlags::WRONLY | OFlags::CREATE | OFlags::APPEND)?;
    write(&file, bytes).ok()?;
    Some(file)
}

/// Writes `bytes` over part of a file.
pub fn overwrite(path: &CStr, offset: usize, bytes: &[u8]) {
    if let Some(file) = Descriptor::open(path, OFlags::WRONLY) {
        let _ = pwrite(&file, bytes, offset as u64);
    }
}

/// Sends one datagram to a local socket, without waiting.
pub fn send(path: &CStr, bytes: &[u8]) -> Option<()> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket = Descriptor::from(socket_with(AddressFamily::UNIX, SocketType::DGRAM, flags, None).ok()?);
    sendto(&socket, bytes, SendFlags::empty(), &SocketAddrUnix::new(path).ok()?).ok().map(drop)
}
