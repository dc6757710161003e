//! The system calls that manage anonymous memory. Tests can make all but `unmap` fail.
#![allow(unsafe_code)]

use core::ffi::c_void;
use core::ptr::with_exposed_provenance_mut as pointer;

use linux_raw_sys::general::{__NR_madvise, __NR_mmap, __NR_mprotect, __NR_mremap, PROT_NONE, PROT_READ, PROT_WRITE};
pub(in crate::sys) use rustix::io::Errno;
use rustix::mm::{self, MprotectFlags, ProtFlags};
pub(in crate::sys) use rustix::mm::{MapFlags, MremapFlags};

use super::syscall::syscall;

/// What may be done with a page.
#[derive(Clone, Copy)]
#[repr(u32)]
pub(in crate::sys) enum Access {
    None = PROT_NONE,
    ReadWrite = PROT_READ | PROT_WRITE,
}

fn unless_a_test_fails(_call: u32) -> Result<(), Errno> {
    #[cfg(feature = "test-hooks")]
    if super::hooks::fails(_call) {
        return Err(Errno::NOMEM);
    }
    Ok(())
}

/// Maps `len` bytes of zeros, private unless the flags say shared, and answers where.
///
/// # Safety
/// With [`MapFlags::FIXED`], the range is the caller's to replace.
pub(in crate::sys) unsafe fn map(at: usize, len: usize, access: Access, flags: MapFlags) -> Result<usize, Errno> {
    unless_a_test_fails(__NR_mmap)?;
    let access = ProtFlags::from_bits_retain(access as u32);
    let flags = if flags.contains(MapFlags::SHARED) { flags } else { flags | MapFlags::PRIVATE };
    // SAFETY: the caller vouches for a fixed range. Otherwise the kernel picks unused addresses.
    unsafe { mm::mmap_anonymous(pointer(at), len, access, flags) }.map(<*mut c_void>::expose_provenance)
}

/// # Safety
/// The range is the caller's, and nothing uses it again.
pub(in crate::sys) unsafe fn unmap(start: usize, len: usize) -> Result<(), Errno> {
    // SAFETY: the caller vouches for the range.
    unsafe { mm::munmap(pointer(start), len) }
}

/// Resizes or moves a mapping, with `target` as the place or as a hint if the flags say so, and answers where it now is.
///
/// # Safety
/// The mapping and any fixed target are the caller's, and nothing refers into either.
pub(in crate::sys) unsafe fn remap(
    start: usize,
    len: usize,
    new_len: usize,
    flags: MremapFlags,
    target: usize,
) -> Result<usize, Errno> {
    unless_a_test_fails(__NR_mremap)?;
    // SAFETY: the caller vouches for both ranges.
    unsafe { syscall(__NR_mremap, [start, len, new_len, flags.bits() as usize, target]) }
}

/// # Safety
/// The range is the caller's, and no Rust value in it loses an access that it needs.
pub(in crate::sys) unsafe fn protect(start: usize, len: usize, access: Access) -> Result<(), Errno> {
    unless_a_test_fails(__NR_mprotect)?;
    // SAFETY: the caller vouches for the range.
    unsafe { mm::mprotect(pointer(start), len, MprotectFlags::from_bits_retain(access as u32)) }
}

/// Gives one of the kernel's `MADV_` constants.
///
/// # Safety
/// The range is the caller's, and the advice changes no Rust value in it.
pub(in crate::sys) unsafe fn advise(start: usize, len: usize, advice: u32) -> Result<(), Errno> {
    unless_a_test_fails(__NR_madvise)?;
    // SAFETY: the caller vouches for the range and the advice.
    unsafe { syscall(__NR_madvise, [start, len, advice as usize]) }.map(drop)
}

/// `RLIMIT_AS`, or no limit if a sandbox refuses to tell.
pub(in crate::sys) fn address_limit() -> usize {
    let mut limits = [usize::MAX; 2];
    let arguments = [0, libc::RLIMIT_AS as usize, 0, limits.as_mut_ptr() as usize];
    // SAFETY: the kernel writes two words to `limits`, or fails and leaves them.
    let _ = unsafe { syscall(libc::SYS_prlimit64, arguments) };
    limits[0]
}
