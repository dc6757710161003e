//! What the CPU can do. A value of an [`Isa`] type proves that its instructions exist.
#![allow(unsafe_code)]

use core::sync::atomic::{AtomicU8, Ordering::Relaxed};

use crate::sys::hooks::Hook;
use crate::sys::vector::{self, Vector};

const AES: u8 = 1;
const WIDE: u8 = 2;
static FEATURES: AtomicU8 = AtomicU8::new(0);
#[cfg(target_arch = "x86_64")]
static SAVED_REGISTERS: AtomicU8 = AtomicU8::new(0);

/// A set of instructions that code may be compiled for.
///
/// # Safety
/// Where a value exists, the CPU runs `Wide`'s operations, and AES if `HAS_AES`.
pub unsafe trait Isa: Copy {
    /// Whether AES instructions may be used without asking.
    const HAS_AES: bool;
    /// 32 bytes in registers.
    type Wide: Vector;

    /// Runs `work` in a function of its own that may use these instructions. A tight loop then has every register to itself.
    fn apart<R>(self, work: impl FnOnce() -> R) -> R;
}

/// What every CPU of the architecture has.
#[derive(Clone, Copy)]
pub struct Baseline;

// SAFETY: SSE2 and NEON are part of their architectures.
unsafe impl Isa for Baseline {
    const HAS_AES: bool = false;
    type Wide = vector::Pair;

    #[inline(never)]
    fn apart<R>(self, work: impl FnOnce() -> R) -> R {
        work()
    }
}

/// AES, and on x86-64 also AVX2, BMI1, BMI2 and POPCNT.
#[derive(Clone, Copy)]
pub struct Tuned(pub(in crate::sys) ());

// SAFETY: a `Tuned` is made only after `detect` has found these features.
unsafe impl Isa for Tuned {
    const HAS_AES: bool = true;
    type Wide = vector::Widest;

    #[inline(never)]
    fn apart<R>(self, work: impl FnOnce() -> R) -> R {
        // This function is compiled without the extensions, so what it calls cannot be inlined into it.
        self.run(work)
    }
}

impl Tuned {
    /// The proof, if this CPU has the features.
    pub fn get() -> Option<Self> {
        (FEATURES.load(Relaxed) == AES | WIDE).then_some(Self(()))
    }

    /// Runs `work`, compiled for these features as far as it is inlined.
    #[inline(always)]
    pub fn run<R>(self, work: impl FnOnce() -> R) -> R {
        #[cfg_attr(target_arch = "x86_64", target_feature(enable = "aes,avx2,bmi1,bmi2,popcnt"))]
        #[cfg_attr(target_arch = "aarch64", target_feature(enable = "aes"))]
        unsafe fn tuned<R>(work: impl FnOnce() -> R) -> R {
            work()
        }
        // SAFETY: this value proves that the CPU has them.
        unsafe { tuned(work) }
    }
}

pub(in crate::sys) fn has_aes() -> bool {
    FEATURES.load(Relaxed) & AES != 0
}

/// The low byte of XCR0, which names the vector registers in use; 0 without AVX.
#[cfg(target_arch = "x86_64")]
pub(super) fn saved_registers() -> u8 {
    SAVED_REGISTERS.load(Relaxed)
}

/// Asks the CPU, once: under a hypervisor each question is a trap.
pub(in crate::sys) fn detect() {
    let (aes, wide) = ask();
    let aes = aes && !Hook::NoAes.is_set();
    let wide = wide && !Hook::NoVector.is_set();
    FEATURES.store(u8::from(aes) * AES + u8::from(wide) * WIDE, Relaxed);
}

#[cfg(target_arch = "x86_64")]
#[allow(unused_unsafe, reason = "`cpuid` is a safe function only in newer toolchains")]
fn ask() -> (bool, bool) {
    use core::arch::x86_64::{__cpuid_count, _xgetbv};
    const AES_NI: u32 = 1 << 25;
    const POPCNT: u32 = 1 << 23;
    const OSXSAVE_AVX: u32 = 1 << 27 | 1 << 28;
    const XMM_YMM_SAVED: u64 = 0b110;
    const BMI_AVX2: u32 = 1 << 3 | 1 << 5 | 1 << 8;
    // SAFETY: every x86-64 CPU has leaf 1; one with OSXSAVE has `xgetbv` and leaves up to 13.
    unsafe {
        let basic = __cpuid_count(1, 0).ecx;
        let saved = if basic & OSXSAVE_AVX == OSXSAVE_AVX { _xgetbv(0) } else { 0 };
        SAVED_REGISTERS.store(saved as u8, Relaxed);
        let wide = saved & XMM_YMM_SAVED == XMM_YMM_SAVED && __cpuid_count(7, 0).ebx & BMI_AVX2 == BMI_AVX2;
        (basic & AES_NI != 0, wide && basic & POPCNT != 0)
    }
}

#[cfg(target_arch = "aarch64")]
fn ask() -> (bool, bool) {
    const AES_PMULL: usize = 1 << 3 | 1 << 4;
    (crate::sys::process::auxiliary(libc::AT_HWCAP) & AES_PMULL == AES_PMULL, true)
}

/// The CPU's own clock. A program can forbid itself to read it, so this is only for the start.
pub(in crate::sys) fn ticks() -> u64 {
    let ticks;
    // SAFETY: reading the counter has no effect.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        core::arch::asm!("rdtsc", "shl rdx, 32", "or rax, rdx", out("rax") ticks, out("rdx") _, options(nomem, nostack));
        #[cfg(target_arch = "aarch64")]
        core::arch::asm!("mrs {}, cntvct_el0", out(reg) ticks, options(nomem, nostack));
    }
    ticks
}
