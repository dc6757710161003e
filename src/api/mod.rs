//! Pointers in and out: `GlobalAlloc`, and the few promises that only the process's one heap can make.

use core::alloc::{GlobalAlloc, Layout};
use core::arch::asm;
use core::ptr::{self, with_exposed_provenance_mut};

use crate::front::{self, Aligned, Caller, Mover, Plain, Reallocate, Zeroed};
use crate::heap::{Cache, Request};
use crate::options::{Options, Profile};
use crate::sys::{Local, Reclaim};

pub mod c;
pub mod checked;

// SAFETY: this is the only `Local`.
pub(crate) static LOCAL: Local<Cache> = unsafe { Local::new() };

pub(crate) fn reclaim() -> Reclaim {
    // SAFETY: the heap reclaims only sub-bags whose every slot is free and in no cache, and holds its
    // survey lock meanwhile, which whoever reads others' blocks takes too.
    unsafe { Reclaim::new() }
}

#[used]
#[unsafe(link_section = ".init_array.00101")]
static LOAD: extern "C" fn() = front::load;

#[used]
#[unsafe(link_section = ".fini_array.00101")]
static UNLOAD: extern "C" fn() = front::unload;

/// The allocator.
///
/// ```
/// #[global_allocator]
/// static ALLOC: s2alloc::S2Alloc = s2alloc::S2Alloc::new();
/// # fn main() {}
/// ```
///
/// Every value of this type stands for the same heap, and the options of the first call win.
#[derive(Debug, Default)]
pub struct S2Alloc {
    options: Options,
}

impl S2Alloc {
    /// The allocator, in the default profile.
    #[must_use]
    pub const fn new() -> Self {
        Self::with(Options::new(Profile::Default))
    }

    /// The allocator, with these options.
    #[must_use]
    pub const fn with(options: Options) -> Self {
        Self { options }
    }

    /// The place that this is inlined into, as the caller.
    #[inline(always)]
    fn here(&self) -> Caller<'_> {
        let (site, stack);
        // SAFETY: only reads two registers.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            asm!("lea {}, [rip]", "mov {}, rsp", out(reg) site, out(reg) stack, options(nomem, nostack, preserves_flags));
            #[cfg(target_arch = "aarch64")]
            asm!("adr {}, .", "mov {}, sp", out(reg) site, out(reg) stack, options(nomem, nostack, preserves_flags));
        }
        Caller { options: &self.options, site, stack, name: None }
    }
}

/// Only this module can make one, and it gives it only to a call whose caller has given up the block.
#[derive(Clone, Copy)]
struct Copier;

impl Mover for Copier {
    #[inline(always)]
    fn copy(self, from: usize, to: usize, bytes: usize) {
        // SAFETY: the heap has found a live block of at least `bytes` at `from`, and made another at `to`.
        unsafe {
            ptr::copy_nonoverlapping(with_exposed_provenance_mut::<u8>(from), with_exposed_provenance_mut(to), bytes)
        }
    }
}

// SAFETY: the heap hands out aligned blocks that overlap no live one, and never unwinds.
unsafe impl GlobalAlloc for S2Alloc {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let (size, align) = (layout.size(), layout.align());
        with_exposed_provenance_mut(match align {
            ..=16 => front::allocate(Plain { size }, self.here()),
            _ => front::allocate(Aligned { size, align }, self.here()),
        })
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        let (size, align) = (layout.size(), layout.align());
        with_exposed_provenance_mut(match align {
            ..=16 => front::allocate(Zeroed { size }, self.here()),
            _ => front::allocate(Request::new(size).aligned(align).zeroed(true), self.here()),
        })
    }

    #[inline]
    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        front::free_sized(pointer.expose_provenance(), layout.size(), layout.align());
    }

    #[inline]
    unsafe fn realloc(&self, pointer: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        let job = Reallocate { pointer: pointer.expose_provenance(), size, claims: layout, mover: Copier };
        with_exposed_provenance_mut(job.run(self.here()))
    }
}

/// The right to run the sweep's marker on a thread that libc does not know.
pub fn bare_jobs() -> s2alloc_inspect::BareJobs {
    // SAFETY: the marker is the only job. It, and the methods of `SweepTarget` that it calls, only read the heap's
    // records and update atomics: they use no TLS, libc or descriptor, and hold no lock that could be left held.
    unsafe { s2alloc_inspect::BareJobs::vouch() }
}
