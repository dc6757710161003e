//! Hints to the CPU and to the compiler. None changes what a program computes.
#![allow(unsafe_code)]

/// The bytes in a cache line, or fewer.
pub const LINE: usize = 64;

/// Asks for the cache line at `address`. Any address will do: a prefetch never faults.
#[inline(always)]
pub fn prefetch(address: usize) {
    // SAFETY: a prefetch has no effect that a program can see.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        core::arch::x86_64::_mm_prefetch(address as *const i8, core::arch::x86_64::_MM_HINT_T0);
        #[cfg(target_arch = "aarch64")]
        core::arch::asm!("prfm pstl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
}

/// Tells the compiler that the branch that calls this is the rarer one.
#[cold]
#[inline(always)]
pub fn cold_path() {}

/// Hides where a value came from, so that the compiler cannot rewrite its uses.
#[inline(always)]
pub fn opaque(mut value: usize) -> usize {
    // SAFETY: the assembly is empty.
    unsafe { core::arch::asm!("/* {} */", inout(reg) value, options(pure, nomem, nostack, preserves_flags)) };
    value
}

/// [`opaque`] for a reference, whose address is then worked out once and kept in one register.
#[inline(always)]
pub fn opaque_mut<T>(value: &mut T) -> &mut T {
    let address = opaque(core::ptr::from_mut(value).expose_provenance());
    // SAFETY: it is the same pointer.
    unsafe {
        core::hint::assert_unchecked(address != 0);
        &mut *core::ptr::with_exposed_provenance_mut(address)
    }
}

/// [`opaque_mut`] for a shared reference.
#[inline(always)]
pub fn opaque_ref<T>(value: &T) -> &T {
    // SAFETY: it is the same pointer.
    unsafe { &*core::ptr::with_exposed_provenance(opaque(core::ptr::from_ref(value).expose_provenance())) }
}

/// Has the compiler read memory again after this, where it would otherwise keep values in registers that are scarce.
#[inline(always)]
pub fn reload() {
    core::sync::atomic::compiler_fence(core::sync::atomic::Ordering::SeqCst);
}
