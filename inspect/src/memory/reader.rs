//! Reading memory that may vanish or be protected at any moment. The kernel does the copying, so
//! that a fault is a short count rather than a signal.

use super::file::File;
use super::{Doubt, Proc};
use crate::sys::syscall::syscall;

/// The memory of this process.
pub struct Memory {
    /// `/proc/self/mem`: slower, and closed to a process that is not dumpable, but blind to protections.
    file: Option<File>,
    /// This thread's ID, if the kernel lets it copy within the process.
    copier: Option<usize>,
}

fn copy(task: usize, from: usize, into: &mut [usize]) -> usize {
    let (source, target) = ([from, size_of_val(into)], [into.as_mut_ptr() as usize, size_of_val(into)]);
    // `process_vm_readv` would pin the source, which unshares every page that a fork left shared.
    let arguments = [task, source.as_ptr() as usize, 1, target.as_ptr() as usize, 1, 0];
    // SAFETY: the task is in this process, so the kernel writes within `into`; any bytes make a word.
    unsafe { syscall(libc::SYS_process_vm_writev, arguments) }.unwrap_or(0) / size_of::<usize>()
}

impl Memory {
    /// Finds the ways of reading that are allowed.
    pub fn open(proc: &Proc) -> Result<Self, Doubt> {
        let sample = 0usize;
        let copier = Some(super::task_id()).filter(|&task| copy(task, &raw const sample as usize, &mut [0]) == 1);
        let file = proc.0.open(c"mem");
        if file.is_none() && copier.is_none() { Err(Doubt::Unreadable) } else { Ok(Self { file, copier }) }
    }

    /// Copies words from `address` on, up to the first page that cannot be read.
    pub fn read<'a>(&self, address: usize, into: &'a mut [usize]) -> &'a [usize] {
        let count = match (self.copier.map_or(0, |task| copy(task, address, into)), &self.file) {
            (0, Some(file)) => file.read_words(address, into),
            (count, _) => count,
        };
        &into[..count]
    }
}
