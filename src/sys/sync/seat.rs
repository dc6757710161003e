//! A value that one thread uses without a lock, and that another can still borrow while the first is elsewhere.
//!
//! The tenant sets `busy` and then reads `revoked`; a visitor sets `revoked` and then reads `busy`. One of them
//! sees the other if each store is visible before the load that follows it. The tenant does this at every call,
//! so on x86-64, where that takes a slow instruction, the visitor pays for both.
#![allow(unsafe_code)]

use core::cell::UnsafeCell;
use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::compiler_fence;

use crate::sys::atomic::{AtomicBool, Relaxed, Release};
use crate::sys::{Mapping, meta};

const VISITOR_FENCES: bool = cfg!(target_arch = "x86_64");
/// Seats are revoked this many at a time.
const AT_ONCE: usize = 64;

/// The home of a `T`. Its alignment leaves the low bits of its address free.
#[repr(C, align(128))]
pub struct Seat<T> {
    busy: AtomicBool,
    revoked: AtomicBool,
    value: UnsafeCell<T>,
}

// SAFETY: the tenant and the visitors take turns at the value.
unsafe impl<T: Send> Sync for Seat<T> {}

/// The right to be a seat's one tenant.
pub struct Tenancy<T: 'static>(pub(super) &'static Seat<T>);

impl<T: Send> Tenancy<T> {
    /// A new seat for `value`.
    pub fn new(value: T) -> Option<Self> {
        let [busy, revoked] = [false; 2].map(AtomicBool::new);
        Some(Self(meta::place(Seat { busy, revoked, value: UnsafeCell::new(value) })?))
    }

    /// The seat.
    pub fn seat(&self) -> &'static Seat<T> {
        self.0
    }

    /// Lends `work` the value, unless a visitor has it.
    pub fn with<R>(&mut self, work: impl FnOnce(&mut T) -> R) -> Option<R> {
        // SAFETY: this is the tenancy, and the value is only lent.
        let result = work(unsafe { self.0.enter() }?);
        self.0.leave();
        Some(result)
    }
}

impl<T: Send> Seat<T> {
    /// Takes the value, unless a visitor has it, or a call that this one has interrupted.
    ///
    /// # Safety
    /// This thread has the tenancy, and ends its use of any value that it gets by [`Self::leave`].
    #[inline(always)]
    pub(super) unsafe fn enter<'a>(&self) -> Option<&'a mut T> {
        if self.busy.load(Relaxed) {
            return None;
        }
        self.busy.store(true, if VISITOR_FENCES { Relaxed } else { SeqCst });
        compiler_fence(SeqCst);
        if self.revoked.load(SeqCst) {
            self.leave();
            return None;
        }
        // SAFETY: any visitor from now on sees that the seat is busy.
        Some(unsafe { &mut *self.value.get() })
    }

    #[inline(always)]
    pub(super) fn leave(&self) {
        self.busy.store(false, Release);
    }

    /// Whether the tenant is using the value.
    pub fn is_busy(&self) -> bool {
        self.busy.load(Relaxed)
    }

    /// Lends `visit` the value of each seat whose tenant is not using it. Tenants who come meanwhile are refused.
    pub fn visit_idle(seats: &[Option<&Self>], fence: &StoreFence, mut visit: impl FnMut(&mut T)) {
        for chunk in seats.chunks(AT_ONCE) {
            let revoke =
                |index: usize| chunk.get(index).copied()?.filter(|seat: &&Self| !seat.revoked.swap(true, SeqCst));
            let revoked: [_; AT_ONCE] = core::array::from_fn(revoke);
            let fenced = !VISITOR_FENCES || revoked.iter().all(Option::is_none) || fence.drain();
            for seat in revoked.into_iter().flatten() {
                if fenced && !seat.busy.load(SeqCst) {
                    // SAFETY: the tenant is out, and will see that the seat is revoked; so has any other visitor.
                    visit(unsafe { &mut *seat.value.get() });
                }
                seat.revoked.store(false, Release);
            }
        }
    }
}

/// A page by which one thread makes the stores of all others visible.
///
/// Before the kernel takes away a page that has been written to, each CPU that is running this process must drop its
/// translation, and the interrupt that tells it to finishes its earlier stores. Where translations are dropped with no
/// interrupt, this rests on no store staying buffered for the length of two system calls. `membarrier` would promise
/// it outright, but a sandbox may kill its caller.
pub struct StoreFence(Mapping);

impl StoreFence {
    /// Maps the page.
    pub fn new() -> Option<Self> {
        Mapping::new(1).map(Self)
    }

    /// Answers whether the stores could be made visible.
    fn drain(&self) -> bool {
        let page = self.0.pages();
        // Locked memory cannot be discarded.
        page.allow() && {
            page.span().set_word(0, 1);
            page.discard() || page.forbid()
        }
    }
}
