//! Open files.
#![allow(unsafe_code)]

use core::ffi::CStr;
use core::marker::PhantomData;
use core::mem::MaybeUninit;

use rustix::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use rustix::fs::{self, Mode, OFlags, RawDir, SeekFrom};
use rustix::io::{self, Result};
use s2alloc_linux::descriptor::Descriptor;
use s2alloc_linux::syscall::syscall;

/// An open file. It stays on its thread, which may have a table of descriptors to itself: elsewhere its number would
/// name one of the program's.
pub struct File(Descriptor, PhantomData<*const ()>);

impl From<OwnedFd> for File {
    fn from(descriptor: OwnedFd) -> Self {
        Self(descriptor.into(), PhantomData)
    }
}

impl File {
    pub fn open_at(directory: BorrowedFd, path: &CStr) -> Option<Self> {
        fs::openat(directory, path, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty()).ok().map(Self::from)
    }

    /// Opens a file in this directory.
    pub fn open(&self, path: &CStr) -> Option<Self> {
        Self::open_at(self.0.as_fd(), path)
    }

    /// The number of the descriptor.
    pub fn number(&self) -> usize {
        self.0.as_fd().as_raw_fd() as usize
    }

    pub fn read(&self, into: &mut [u8]) -> Result<usize> {
        io::read(&self.0, into)
    }

    /// Reads words from an offset in bytes, and tells how many.
    pub fn read_words(&self, offset: usize, into: &mut [usize]) -> usize {
        // SAFETY: words are plain bytes, and any bytes make a word.
        let bytes = unsafe { core::slice::from_raw_parts_mut(into.as_mut_ptr().cast::<u8>(), size_of_val(into)) };
        io::pread(&self.0, bytes, offset as u64).unwrap_or(0) / size_of::<usize>()
    }

    /// An `ioctl`, with its count: rustix's own patterns drop that.
    ///
    /// # Safety
    /// The request takes a `T`, and is sound with this one.
    pub unsafe fn control<T>(&self, request: u32, argument: &mut T) -> Result<usize> {
        let arguments = [self.number(), request as usize, core::ptr::from_mut(argument) as usize];
        // SAFETY: the caller vouches for it.
        unsafe { syscall(linux_raw_sys::general::__NR_ioctl, arguments) }
    }

    /// Calls `each` with the name of every entry in this directory.
    pub fn entries(&self, mut each: impl FnMut(&[u8])) -> Result<()> {
        fs::seek(&self.0, SeekFrom::Start(0))?;
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut entries = RawDir::new(&self.0, &mut buffer);
        while let Some(entry) = entries.next() {
            each(entry?.file_name().to_bytes());
        }
        Ok(())
    }

    /// How many directories this one holds.
    pub fn subdirectories(&self) -> Result<usize> {
        Ok((fs::fstat(&self.0)?.st_nlink as usize).saturating_sub(2))
    }
}

/// The number that `digits` spell.
pub fn number(digits: &[u8], radix: u32) -> Option<usize> {
    let append = |sum: usize, &digit: &u8| {
        sum.checked_mul(radix as usize)?.checked_add(char::from(digit).to_digit(radix)? as usize)
    };
    digits.iter().try_fold(0, append).filter(|_| !digits.is_empty())
}
