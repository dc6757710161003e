//! Write tracking, by userfaultfd's asynchronous write-protection (Linux 6.7).
//!
//! The kernel lifts a page's protection at the first write, by itself. So a page that is still
//! protected has not changed, and whatever is untracked, new or moved counts as written.

use core::ops::Range;

use super::file::{File, number};
use super::{Doubt, Pagemap, Proc, Wanted};
use crate::sys::hooks::Hook;
use crate::sys::syscall::{Outcome, syscall};

const USER_MODE_ONLY: usize = 1;
const API: usize = 0xaa;
const FEATURE_ASYNC: usize = 1 << 15;
const FEATURE_UNPOPULATED: usize = 1 << 13;
const MODE_WRITE_PROTECT: usize = 2;
const UFFDIO_API: u32 = 0xc018_aa3f;
const UFFDIO_REGISTER: u32 = 0xc020_aa00;
const UFFDIO_WRITEPROTECT: u32 = 0xc018_aa06;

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
    let _ = unsafe { syscall(libc::SYS_uname, [names.as_mut_ptr() as usize]) };
    names[RELEASE].split(|byte| !byte.is_ascii_digit()).map_while(|part| number(part, 10)).ge(version)
}

impl Tracker {
    /// Starts to track private mappings, unless the kernel cannot or the program has a userfaultfd of its own.
    pub fn start(proc: &Proc, pagemap: &Pagemap) -> Option<Self> {
        if Hook::NoWriteTracking.is_set() {
            return None;
        }
        // SAFETY: the first call touches no memory, and the second is given a `uffdio_api`.
        let file = unsafe {
            let file = File(syscall(libc::SYS_userfaultfd, [libc::O_CLOEXEC as usize | USER_MODE_ONLY]).ok()?);
            file.control(UFFDIO_API, &mut [API, FEATURE_ASYNC | FEATURE_UNPOPULATED, 0]).ok()?;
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
        proc.areas(false, |area| {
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

    fn register(&self, range: &Range<usize>) -> Outcome {
        // SAFETY: this is a `uffdio_register`, and tracking changes no contents.
        unsafe { self.file.control(UFFDIO_REGISTER, &mut [range.start, range.len(), MODE_WRITE_PROTECT, 0]) }
    }

    /// Registers whole stretches, holes included. The list is stale, and a bound that fell inside
    /// a new mapping would split it, which makes `mremap` fail.
    fn cover(&self, proc: &Proc) -> Result<(), Doubt> {
        let (mut stretch, mut refused) = (None::<Range<usize>>, false);
        let mut close = |stretch: Option<Range<usize>>| {
            refused |= stretch.is_some_and(|stretch| self.register(&stretch).is_err());
        };
        proc.areas(false, |area| {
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
        proc.areas(false, |area| {
            let is_taken = area.backing.is_tracked() && self.register(&area.range) == Err(libc::EBUSY);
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
        proc.areas(false, |area| {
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
    pub fn unprotect(&self, pages: Range<usize>) -> Outcome {
        // SAFETY: this is a `uffdio_writeprotect`, and lifting protection changes no contents.
        unsafe { self.file.control(UFFDIO_WRITEPROTECT, &mut [pages.start, pages.len(), 0]) }
    }
}
