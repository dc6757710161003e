//! A value that one thread owns and uses without a lock, and that another can still borrow while the first is elsewhere.
//!
//! The owner sets `busy` and then reads `revoked`; a borrower sets `revoked` and then reads `busy`. One of them sees the
//! other if each store is visible before the load that follows it. The owner does this at every call. On x86-64 that
//! would take a slow instruction, so there the borrower pays for both, with `membarrier`.
#![allow(unsafe_code)]

use core::cell::UnsafeCell;
use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::compiler_fence;

use rustix::thread::{MembarrierCommand, membarrier};

use crate::sys::atomic::{AtomicBool, Relaxed, Release};
use crate::sys::hooks::Hook;
use crate::sys::{cold_path, meta};

const BORROWER_FENCES: bool = cfg!(target_arch = "x86_64");
/// Cells are revoked this many at a time: one for each bit of a word.
const AT_ONCE: usize = 64;

/// The home of a `T`. Its alignment leaves the low bits of its address free.
#[repr(C, align(128))]
pub struct ThreadCell<T> {
    busy: AtomicBool,
    revoked: AtomicBool,
    value: UnsafeCell<T>,
}

// SAFETY: the owner and the borrowers take turns at the value.
unsafe impl<T: Send> Sync for ThreadCell<T> {}

/// The right to be a cell's one owner.
pub struct CellOwner<T: 'static>(pub(super) &'static ThreadCell<T>);

impl<T: Send> CellOwner<T> {
    /// A new cell for `value`.
    pub fn new(value: T) -> Option<Self> {
        let [busy, revoked] = [false; 2].map(AtomicBool::new);
        Some(Self(meta::place(ThreadCell { busy, revoked, value: UnsafeCell::new(value) })?))
    }

    /// The cell.
    pub fn cell(&self) -> &'static ThreadCell<T> {
        self.0
    }

    /// Lends `work` the value, unless another thread has borrowed it.
    pub fn with<R>(&mut self, work: impl FnOnce(&mut T) -> R) -> Option<R> {
        // SAFETY: this is the owner, and the value is only lent.
        let result = work(unsafe { self.0.enter() }?);
        self.0.leave();
        Some(result)
    }
}

impl<T: Send> ThreadCell<T> {
    /// Takes the value, unless another thread has borrowed it, or a call that this one has interrupted has it.
    ///
    /// # Safety
    /// This thread owns the cell, and ends its use of any value that it gets by [`Self::leave`].
    #[inline(always)]
    pub(super) unsafe fn enter<'a>(&self) -> Option<&'a mut T> {
        let was_busy = self.busy.load(Relaxed);
        self.busy.store(true, if BORROWER_FENCES { Relaxed } else { SeqCst });
        compiler_fence(SeqCst);
        if was_busy | self.revoked.load(SeqCst) {
            cold_path();
            self.busy.store(was_busy, Release);
            return None;
        }
        // SAFETY: any borrower from now on sees that the cell is busy.
        Some(unsafe { &mut *self.value.get() })
    }

    #[inline(always)]
    pub(super) fn leave(&self) {
        self.busy.store(false, Release);
    }

    /// Whether the owner is using the value.
    pub fn is_busy(&self) -> bool {
        self.busy.load(Relaxed)
    }

    /// Lends `visit` the value of each cell whose owner is not using it. Owners who come meanwhile are refused.
    /// Where the kernel refuses the fence, none is visited.
    pub fn borrow_idle(cells: &[Option<&Self>], mut visit: impl FnMut(&mut T)) {
        for chunk in cells.chunks(AT_ONCE) {
            let cells = || chunk.iter().enumerate().filter_map(|(index, cell)| Some((index, (*cell)?)));
            let mut revoked = 0u64;
            // One that is busy now may be the caller's own, which is not worth a fence.
            for (index, cell) in cells().filter(|(_, cell)| !cell.is_busy()) {
                revoked |= u64::from(!cell.revoked.swap(true, SeqCst)) << index;
            }
            let is_fenced = revoked != 0 && (!BORROWER_FENCES || fence_every_thread());
            for (_, cell) in cells().filter(|(index, _)| revoked >> index & 1 != 0) {
                if is_fenced && !cell.busy.load(SeqCst) {
                    // SAFETY: the owner is out, and will see that the cell is revoked; so will any other borrower.
                    visit(unsafe { &mut *cell.value.get() });
                }
                cell.revoked.store(false, Release);
            }
        }
    }
}

/// Has every thread of the process pass a full memory barrier. Answers whether the kernel did that.
fn fence_every_thread() -> bool {
    use MembarrierCommand::{Global, PrivateExpedited, RegisterPrivateExpedited};
    let expedited = || membarrier(PrivateExpedited).is_ok();
    // A process must register before its first quick barrier. Before Linux 4.14 there is only the slow kind.
    !Hook::NoMembarrier.is_set()
        && (expedited() || membarrier(RegisterPrivateExpedited).is_ok() && expedited() || membarrier(Global).is_ok())
}
