//! Reading memory that may vanish or be protected at any moment. The kernel does the copying, so
//! that a fault is a short count rather than a signal.
#![allow(unsafe_code)]

use linux_raw_sys::general::__NR_process_vm_writev;
use s2alloc_linux::syscall::syscall;

use crate::doubt::Doubt;
use crate::os::file::File;
use crate::os::task::task_id;

/// The memory of this process.
pub struct MemoryReader {
    /// `/proc/self/mem`: slower, and closed to a process that is not dumpable, but blind to protections.
    file: Option<File>,
    /// Whether the kernel lets this thread copy within the process.
    may_copy: bool,
}

fn copy(from: usize, into: &mut [usize]) -> usize {
    let (source, target) = ([from, size_of_val(into)], [into.as_mut_ptr() as usize, size_of_val(into)]);
    // `process_vm_readv` would pin the source, which unshares every page that a fork left shared.
    // The ID is asked for each time: after a fork, a remembered one would have the kernel write to the parent.
    let arguments = [task_id(), source.as_ptr() as usize, 1, target.as_ptr() as usize, 1, 0];
    // SAFETY: the task is the caller, so the kernel writes within `into`; any bytes make a word.
    unsafe { syscall(__NR_process_vm_writev, arguments) }.unwrap_or(0) / size_of::<usize>()
}

impl MemoryReader {
    /// Finds the ways of reading that are allowed. `file` is `mem` in `/proc`, if that could be opened.
    pub fn new(file: Option<File>) -> Result<Self, Doubt> {
        let sample = 0usize;
        let may_copy = copy(&raw const sample as usize, &mut [0]) == 1;
        if file.is_none() && !may_copy { Err(Doubt::Unreadable) } else { Ok(Self { file, may_copy }) }
    }

    /// Copies words from `address` on, up to the first page that cannot be read.
    pub fn read<'a>(&self, address: usize, into: &'a mut [usize]) -> &'a [usize] {
        let count = match (if self.may_copy { copy(address, into) } else { 0 }, &self.file) {
            (0, Some(file)) => file.read_words(address, into),
            (count, _) => count,
        };
        &into[..count]
    }
}

#[cfg(test)]
mod tests {
    use core::hint::black_box;

    use super::*;
    use crate::testing::in_child;

    #[test]
    fn a_reader_in_the_child_of_a_fork_leaves_the_parent_alone() {
        // qemu-user has no `process_vm_writev`, so there is nothing to misdirect.
        let Ok(reader) = MemoryReader::new(None) else { return };
        let (source, mut target) = (black_box([7usize]), [0]);
        assert_eq!(in_child(|| reader.read(source.as_ptr().expose_provenance(), &mut target) == [7]), Ok(true));
        assert_eq!(*black_box(&mut target), [0]);
    }
}
