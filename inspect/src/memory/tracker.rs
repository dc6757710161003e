//! Write tracking, by userfaultfd's asynchronous write-protection (Linux 6.7).
//!
//! The kernel lifts a page's protection at the first write, by itself. So a page that is still
//! protected has not changed, and whatever is untracked, new or moved counts as written.
#![allow(unsafe_code)]

use core::ops::Range;

use linux_raw_sys::general::{
    __NR_uname, UFFD_API, UFFD_FEATURE_WP_ASYNC, UFFD_FEATURE_WP_UNPOPULATED, UFFD_USER_MODE_ONLY,
    UFFDIO_REGISTER_MODE_WP, uffdio_api, uffdio_range, uffdio_register, uffdio_writeprotect,
};
use linux_raw_sys::ioctl::{UFFDIO_API, UFFDIO_REGISTER, UFFDIO_WRITEPROTECT};
use rustix::io::{self, Errno};
use rustix::mm::{UserfaultfdFlags, userfaultfd};
use s2alloc_linux::syscall::syscall;

use super::maps::areas;
use super::pagemap::{Pagemap, Wanted};
use crate::doubt::Doubt;
use crate::os::file::{File, number};
use crate::os::proc::Proc;

/// Tracking, which ends when this is dropped.
pub struct Tracker {
    file: File,
    /// Before Linux 6.13 a page that `mremap` has moved still looks protected, and only its
    /// mapping being untracked gives it away. There, mappings are taken on only once; and
    /// closing the descriptor may leave pages that look protected and are not.
    is_old_kernel: bool,
}

fn kernel_is_at_least(version: [usize; 2]) -> bool {
    const RELEASE: usize = 2;
    let mut names = [[0u8; 65]; 6];
    // SAFETY: the kernel writes six names of 65 bytes.
    let _ = unsafe { syscall(__NR_uname, [names.as_mut_ptr() as usize]) };
    names[RELEASE].split(|byte| !byte.is_ascii_digit()).map_while(|part| number(part, 10)).ge(version)
}

fn kernel_range(range: &Range<usize>) -> uffdio_range {
    uffdio_range { start: range.start as u64, len: range.len() as u64 }
}

impl Tracker {
    /// Starts to track private mappings, unless the kernel cannot or the program has a userfaultfd of its own.
    pub fn start(proc: &Proc, pagemap: &Pagemap) -> Option<Self> {
        let flags = UserfaultfdFlags::CLOEXEC | UserfaultfdFlags::from_bits_retain(UFFD_USER_MODE_ONLY);
        let features = (UFFD_FEATURE_WP_ASYNC | UFFD_FEATURE_WP_UNPOPULATED).into();
        // SAFETY: the descriptor only ever tracks writes, and the request takes a `uffdio_api`.
        let file = unsafe {
            let file = File::from(userfaultfd(flags).ok()?);
            file.control(UFFDIO_API, &mut uffdio_api { api: UFFD_API.into(), features, ioctls: 0 }).ok()?;
            file
        };
        let tracker = Self { file, is_old_kernel: !kernel_is_at_least([6, 13]) };
        tracker.cover(proc).ok()?;
        if tracker.is_old_kernel {
            tracker.clear_stale(proc, pagemap).ok()?;
        }
        Some(tracker)
    }

    /// Lifts what only looks like protection. The pages are listed first, since a call for a whole mapping would
    /// fail alike where that is untracked, and where an untracked one has just taken the place of its start.
    fn clear_stale(&self, proc: &Proc, pagemap: &Pagemap) -> Result<(), Doubt> {
        let mut lift = |run| self.unprotect(run).map(drop).map_err(|_| Doubt::Unreadable);
        areas(proc, false, |area| {
            if area.backing.is_tracked() {
                pagemap.list(area, area.range.clone(), Wanted::Protected, &mut lift)?;
            }
            Ok(())
        })
    }

    /// Also tracks the mappings made since the start, where that is sound.
    pub fn extend(&self, proc: &Proc) -> Result<(), Doubt> {
        if self.is_old_kernel { Ok(()) } else { self.cover(proc) }
    }

    fn register(&self, range: &Range<usize>) -> io::Result<usize> {
        let mut request =
            uffdio_register { range: kernel_range(range), mode: UFFDIO_REGISTER_MODE_WP.into(), ioctls: 0 };
        // SAFETY: this is a `uffdio_register`, and tracking changes no contents.
        unsafe { self.file.control(UFFDIO_REGISTER, &mut request) }
    }

    /// Registers whole stretches, holes included. The list is stale, and a bound that fell inside
    /// a new mapping would split it, which makes `mremap` fail.
    fn cover(&self, proc: &Proc) -> Result<(), Doubt> {
        let (mut stretch, mut refused) = (None::<Range<usize>>, false);
        let mut close = |stretch: Option<Range<usize>>| {
            refused |= stretch.is_some_and(|stretch| self.register(&stretch).is_err());
        };
        areas(proc, false, |area| {
            if area.backing.is_tracked() {
                stretch.get_or_insert(area.range.clone()).end = area.range.end;
            } else {
                close(stretch.take());
            }
            Ok(())
        })?;
        close(stretch);
        if !refused {
            return Ok(());
        }
        // One mapping that cannot be tracked fails its whole stretch.
        areas(proc, false, |area| {
            let is_taken = area.backing.is_tracked() && self.register(&area.range) == Err(Errno::BUSY);
            if is_taken { Err(Doubt::Unreadable) } else { Ok(()) }
        })
    }

    /// Ends the tracking gently. Closing the descriptor lifts all protection under a lock that stalls
    /// every page fault, for tens of milliseconds a gigabyte; this leaves it little to do.
    /// For a process that `is_small`, closing alone is cheaper.
    pub fn finish(self, proc: &Proc, is_small: bool) {
        if self.is_old_kernel || !is_small {
            // Protection is lifted whoever set it, so the program must not have begun to track a mapping.
            let _ = self.cover(proc).and_then(|()| self.unprotect_all(proc));
        }
    }

    fn unprotect_all(&self, proc: &Proc) -> Result<(), Doubt> {
        const STEP: usize = 16 << 20;
        areas(proc, false, |area| {
            let Range { start, end } = area.range;
            if area.backing.is_tracked() {
                // A huge mapping is mostly holes.
                let step = ((end - start) / 256).max(1).next_multiple_of(STEP);
                (start..end).step_by(step).for_each(|from| _ = self.unprotect(from..end.min(from + step)));
            }
            Ok(())
        })
    }

    /// Makes pages count as written. It fails at the first that is untracked, and so does already.
    pub fn unprotect(&self, pages: Range<usize>) -> io::Result<usize> {
        // SAFETY: this is a `uffdio_writeprotect`, and lifting protection changes no contents.
        unsafe {
            self.file.control(UFFDIO_WRITEPROTECT, &mut uffdio_writeprotect { range: kernel_range(&pages), mode: 0 })
        }
    }
}
