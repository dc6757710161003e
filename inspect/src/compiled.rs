//! What code from `s2alloc cc` shares with the allocator: a word in each thread, and a map of the address space.
#![allow(unsafe_code)]

use core::arch::asm;
use core::ops::Range;
use core::sync::atomic::{AtomicU8, AtomicUsize, Ordering::Relaxed};

use rustix::mm::{Advice, madvise};
use s2alloc_linux::process::kernel_page;
use s2alloc_linux::syscall::syscall;

use crate::os::workspace;

static PATH_OFFSET: AtomicUsize = AtomicUsize::new(0);

/// Says how far each thread's path word is from its thread pointer.
///
/// # Safety
/// Every thread has an aligned word there.
pub unsafe fn locate_path_word(offset: usize) {
    PATH_OFFSET.store(offset, Relaxed);
}

/// This thread's path word, or zero if there is none.
#[inline(always)]
pub fn call_path() -> u64 {
    let offset @ 1.. = PATH_OFFSET.load(Relaxed) else { return 0 };
    let path;
    // SAFETY: `locate_path_word`'s caller has vouched for the word.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("mov {}, fs:[{}]", lateout(reg) path, in(reg) offset, options(readonly, nostack, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        asm!("ldr {}, [{}, {}]", lateout(reg) path, in(reg) s2alloc_linux::process::thread_pointer(), in(reg) offset, options(readonly, nostack, preserves_flags));
    }
    path
}

/// Has the kernel ignore the top byte of pointers, as the CPU does, for this thread and those that it starts. Answers
/// whether it will.
pub fn allow_tagged_pointers() -> bool {
    const PR_SET_TAGGED_ADDR_CTRL: usize = 55;
    // SAFETY: the call only lets more addresses through.
    cfg!(target_arch = "aarch64") && unsafe { syscall(libc::SYS_prctl, [PR_SET_TAGGED_ADDR_CTRL, 1]) }.is_ok()
}

/// A byte for each 16 of the address space, which is folded over until it fits. No scan reads it.
#[derive(Clone, Copy)]
pub struct GranuleMap(&'static [AtomicU8]);

impl GranuleMap {
    /// The bytes that one of the map's stands for.
    pub const GRANULE: usize = 16;

    /// A map of zeros for about `span` bytes of addresses, or for fewer if the system refuses that.
    pub fn new(span: usize) -> Option<Self> {
        let most = 1 << (span / Self::GRANULE).max(1).ilog2();
        [most, 1 << 32, 1 << 28, 1 << 24].into_iter().find_map(|len| workspace::sparse(most.min(len))).map(Self)
    }

    /// The map's address, and the mask for an index.
    pub fn geometry(self) -> [usize; 2] {
        [self.0.as_ptr().expose_provenance(), self.0.len() - 1]
    }

    /// Sets the byte of each granule that `len` bytes from `start` overlap; one at least.
    #[inline(always)]
    pub fn fill(self, start: usize, len: usize, value: u8) {
        let (first, more) = ((start / Self::GRANULE) & (self.0.len() - 1), len.saturating_sub(1) / Self::GRANULE);
        match self.0.get(first..=first + more) {
            // Without a loop, the commonest sizes take one branch.
            Some(few) if more < 4 => {
                [0, more / 2, more.div_ceil(2), more].iter().for_each(|&at| few[at].store(value, Relaxed))
            }
            _ => self.fill_many(first..first + more + 1, value),
        }
    }

    #[inline(never)]
    fn fill_many(self, range: Range<usize>, value: u8) {
        let wrapped = range.end.saturating_sub(self.0.len()).min(range.start);
        for part in [&self.0[range.start..range.end.min(self.0.len())], &self.0[..wrapped]] {
            let (start, len) = (part.as_ptr().cast_mut().cast::<u8>(), part.len());
            // A long run of zeros is not brought into memory.
            let head = start.align_offset(kernel_page()).min(len);
            let pages = (len - head) / kernel_page() * kernel_page();
            // SAFETY: these bytes are the map's, which anyone may change at any time, and every value is valid.
            unsafe {
                if value == 0
                    && pages >= 16 << 10
                    && madvise(start.add(head).cast(), pages, Advice::LinuxDontNeed).is_ok()
                {
                    libc::memset(start.cast(), 0, head);
                    libc::memset(start.add(head + pages).cast(), 0, len - head - pages);
                } else if len != 0 {
                    libc::memset(start.cast(), value.into(), len);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fill_sets_exactly_its_granules_and_wraps_round() {
        const LEN: usize = 1 << 16;
        let map = GranuleMap::new(16 * LEN).unwrap();
        for (first, count) in
            [(5, 1), (5, 2), (5, 3), (5, 4), (5, 5), (LEN - 1, 3), (3 * LEN + 7, 40_000), (9, 2 * LEN)]
        {
            for (background, value) in [(0, 7), (7, 0)] {
                map.0.iter().for_each(|byte| byte.store(background, Relaxed));
                map.fill(16 * first, 16 * count - 3, value);
                let is_right = |at: usize| (map.0[at].load(Relaxed) == value) == (at.wrapping_sub(first) % LEN < count);
                assert!((0..LEN).all(is_right), "{count} from {first}");
            }
        }
    }
}
