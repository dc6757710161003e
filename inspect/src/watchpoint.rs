//! The CPU's debug registers, as a record of the instructions that touch a few bytes.
//!
//! The kernel writes each hit to a ring that we map. As a rule there is no signal, and no descriptor stays open, so the program
//! sees nothing of it.
#![allow(unsafe_code)]

use core::ffi::c_void;
use core::ptr::{NonNull, null_mut};
use core::sync::atomic::{AtomicU64, Ordering::Acquire};

use linux_raw_sys::general::{F_OWNER_TID, F_SETFL, F_SETOWN_EX, F_SETSIG, FASYNC};
use rustix::fd::{FromRawFd, OwnedFd};
use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};
use s2alloc_linux::descriptor::Descriptor;
use s2alloc_linux::process::kernel_page;
use s2alloc_linux::syscall::syscall;

use crate::os::signals::is_sandboxed;
use crate::os::task::task_id;

/// The frames of one hit, which the kernel finds by frame pointers.
const DEPTH: usize = 12;
/// A hit takes microseconds, so the kernel stops watching after this many. They fit in one page.
const HITS: usize = 32;
/// The place, in words, at which the first page says how many bytes of the second have been written.
const HEAD: usize = 128;
const RECORD_SAMPLE: u32 = 9;
/// The values from here up are not addresses, but say where those that follow come from.
const CONTEXTS: u64 = -4095i64 as u64;

/// One of the few that a thread can have. It sees only the thread that made it. The child of a fork must forget it.
pub struct Watchpoint(NonNull<c_void>);

// SAFETY: it is a mapping, which any thread may read and unmap.
unsafe impl Send for Watchpoint {}

impl Watchpoint {
    /// Watches 1, 2, 4 or 8 bytes, which are aligned to their length, if the system allows that. If it `signals`, each hit
    /// also sends this thread a SIGSEGV, which the [`Observer`](crate::Observer) must be there to take.
    pub fn new(address: usize, len: usize, signals: bool) -> Option<Self> {
        const BREAKPOINT: u64 = 5;
        const CALL_CHAIN: u64 = 1 << 5;
        const DISABLED_AND_USER_ONLY: u64 = 1 | 1 << 5 | 1 << 6;
        const READ_OR_WRITE: u64 = 3;
        const CLOSE_ON_EXEC: usize = 8;
        const REFRESH: usize = 0x2402;
        (!is_sandboxed()).then_some(())?;
        // `struct perf_event_attr`, in words.
        let mut event = [0u64; 14];
        event[0] = BREAKPOINT | (size_of_val(&event) as u64) << 32;
        (event[2], event[3], event[5], event[6]) = (1, CALL_CHAIN, DISABLED_AND_USER_ONLY, READ_OR_WRITE << 32);
        (event[7], event[8], event[13]) = (address as u64, len as u64, (DEPTH as u64) << 32);
        // SAFETY: the kernel reads the event, and makes a descriptor that is ours. The mapping is new.
        unsafe {
            let arguments = [event.as_mut_ptr() as usize, 0, usize::MAX, usize::MAX, CLOSE_ON_EXEC];
            let number = syscall(libc::SYS_perf_event_open, arguments).ok()?;
            let file = Descriptor::from(OwnedFd::from_raw_fd(number as i32));
            let access = ProtFlags::READ | ProtFlags::WRITE;
            let ring =
                Self(NonNull::new(mmap(null_mut(), 2 * kernel_page(), access, MapFlags::SHARED, &file, 0).ok()?)?);
            if signals {
                let owner = [F_OWNER_TID as i32, task_id() as i32];
                let settings = [
                    (F_SETOWN_EX, owner.as_ptr() as usize),
                    (F_SETSIG, libc::SIGSEGV as usize),
                    (F_SETFL, FASYNC as usize),
                ];
                for (command, value) in settings {
                    syscall(libc::SYS_fcntl, [number, command as usize, value]).ok()?;
                }
            }
            syscall(libc::SYS_ioctl, [number, REFRESH, HITS]).ok().map(|_| ring)
        }
    }

    /// The stack of each hit so far: an address within each instruction, innermost first.
    pub fn hits(&self) -> impl Iterator<Item = impl Iterator<Item = usize>> {
        // SAFETY: the mapping has two pages, and lasts as long as the borrow.
        let words: &[AtomicU64] = unsafe { NonNull::slice_from_raw_parts(self.0.cast(), kernel_page() / 4).as_ref() };
        let ring = &words[words.len() / 2..];
        let mut rest = &ring[..ring.len().min(words[HEAD].load(Acquire) as usize / 8)];
        let records = core::iter::from_fn(move || {
            let (header, record) = (rest.first()?.load(Acquire), rest);
            rest = rest.get(((header >> 48) as usize / 8).max(1)..)?;
            Some((header as u32, &record[..record.len() - rest.len()]))
        });
        records.filter(|record| record.0 == RECORD_SAMPLE).map(|(_, record)| {
            let frames = record.iter().skip(2).map(|word| word.load(Acquire)).filter(|&word| word < CONTEXTS);
            // x86-64 stops after the instruction, and AArch64 before it.
            let is_past = |depth| depth != 0 || cfg!(target_arch = "x86_64");
            frames.enumerate().map(move |(depth, pc)| (pc as usize).wrapping_sub(is_past(depth).into()))
        })
    }
}

impl Drop for Watchpoint {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours. It is all that keeps the event.
        let _ = unsafe { munmap(self.0.as_ptr(), 2 * kernel_page()) };
    }
}
