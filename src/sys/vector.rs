//! Wiping and zero checks on vector registers.
//!
//! Sizes vary from call to call, so a loop's exit would be mispredicted. Up to 128 bytes these
//! routines instead make a fixed number of overlapping accesses. Every length is a non-zero
//! multiple of 16.

#[cfg(target_arch = "aarch64")]
use core::arch::aarch64::*;
#[cfg(target_arch = "x86_64")]
use core::arch::x86_64::*;
use core::ptr::with_exposed_provenance_mut as pointer;

/// Bytes in registers. The methods are unsafe because the CPU must have them.
pub trait Vector: Copy {
    /// # Safety
    /// The CPU has this type.
    unsafe fn or(self, other: Self) -> Self;
    /// # Safety
    /// The CPU has this type.
    unsafe fn is_zero(self) -> bool;
}

#[cfg(target_arch = "x86_64")]
type Narrow = __m128i;
#[cfg(target_arch = "x86_64")]
pub type Widest = __m256i;
#[cfg(target_arch = "aarch64")]
type Narrow = uint32x4_t;
#[cfg(target_arch = "aarch64")]
pub type Widest = Pair;
pub type Pair = [Narrow; 2];

macro_rules! vector {
    ($type:ty, |$a:ident, $b:ident| $or:expr, $is_zero:expr) => {
        impl Vector for $type {
            #[inline(always)]
            unsafe fn or(self, $b: Self) -> Self {
                let $a = self;
                // SAFETY: the caller vouches for the CPU.
                unsafe { $or }
            }
            #[inline(always)]
            unsafe fn is_zero(self) -> bool {
                let $a = self;
                // SAFETY: the caller vouches for the CPU.
                unsafe { $is_zero }
            }
        }
    };
}

#[cfg(target_arch = "x86_64")]
vector!(Narrow, |a, b| _mm_or_si128(a, b), _mm_movemask_epi8(_mm_cmpeq_epi8(a, _mm_setzero_si128())) == 0xffff);
#[cfg(target_arch = "x86_64")]
vector!(Widest, |a, b| _mm256_or_si256(a, b), _mm256_testz_si256(a, a) != 0);
#[cfg(target_arch = "aarch64")]
vector!(Narrow, |a, b| vorrq_u32(a, b), vmaxvq_u32(a) == 0);
vector!(Pair, |a, b| [a[0].or(b[0]), a[1].or(b[1])], a[0].or(a[1]).is_zero());

/// The OR of the vectors at four addresses.
#[inline(always)]
unsafe fn gather<V: Vector>([a, b, c, d]: [usize; 4]) -> V {
    // SAFETY: the caller vouches for the CPU and the addresses.
    unsafe {
        let left = pointer::<V>(a).read_unaligned().or(pointer::<V>(b).read_unaligned());
        left.or(pointer::<V>(c).read_unaligned().or(pointer::<V>(d).read_unaligned()))
    }
}

/// Zeroes the vectors at four addresses.
#[inline(always)]
unsafe fn scatter<V: Vector>(addresses: [usize; 4]) {
    for address in addresses {
        // SAFETY: the caller vouches for the addresses, and zero is a valid vector.
        unsafe { pointer::<V>(address).write_unaligned(core::mem::zeroed()) }
    }
}

/// Four pieces of 32 bytes that together cover 32 to 128 bytes at `start`.
#[inline(always)]
fn cover(start: usize, len: usize) -> [usize; 4] {
    let (last, inner) = (len - 32, (len - 32).min(32));
    [start, start + inner, start + last - inner, start + last]
}

/// The 128 bytes at `start`, in pieces.
#[inline(always)]
fn run(start: usize) -> [usize; 4] {
    [start, start + 32, start + 64, start + 96]
}

/// Whether the first 64 of `len` bytes at `start`, or all if there are fewer, are zero.
///
/// # Safety
/// They are readable, and the CPU has `W`.
#[inline(always)]
pub unsafe fn head_is_zero<W: Vector>(start: usize, len: usize) -> bool {
    // SAFETY: every access stays within the bytes.
    unsafe {
        if len < 32 {
            return pointer::<Narrow>(start).read().is_zero();
        }
        let second = start + (len - 32).min(32);
        pointer::<W>(start).read_unaligned().or(pointer::<W>(second).read_unaligned()).is_zero()
    }
}

/// Whether `len` bytes at `start` are zero.
///
/// # Safety
/// They are readable, and the CPU has `W`.
#[inline(always)]
pub unsafe fn is_zero<W: Vector>(start: usize, len: usize) -> bool {
    // SAFETY: `cover` stays within the bytes, and so do runs that start at or before `last`.
    unsafe {
        if len.wrapping_sub(32) <= 96 {
            return gather::<W>(cover(start, len)).is_zero();
        }
        if len < 32 {
            return pointer::<Narrow>(start).read().is_zero();
        }
        let (mut at, last) = (start, start + len - 128);
        let mut seen = gather::<W>(run(last));
        loop {
            seen = seen.or(gather(run(at)));
            at += 128;
            if at >= last {
                return seen.is_zero();
            }
        }
    }
}

/// Zeroes `len` bytes at `start`.
///
/// # Safety
/// They are writable, and the CPU has `W`.
#[inline(always)]
pub unsafe fn wipe<W: Vector>(start: usize, len: usize) {
    // SAFETY: as in `is_zero`.
    unsafe {
        if len <= 64 {
            let (last, inner) = (start + len - 16, (len - 16).min(16));
            return scatter::<Narrow>([start, start + inner, last - inner, last]);
        }
        if len <= 128 {
            return scatter::<W>([start, start + 32, start + len - 64, start + len - 32]);
        }
        #[cfg(target_arch = "x86_64")]
        if len >= BY_STRING {
            return core::arch::asm!(
                "rep stosb",
                inout("rdi") start => _, inout("rcx") len => _, in("al") 0u8,
                options(nostack, preserves_flags),
            );
        }
        let (mut at, last) = (start, start + len - 128);
        scatter::<W>(run(last));
        loop {
            scatter::<W>(run(at));
            at = opaque(at + 128);
            if at >= last {
                return;
            }
        }
    }
}

/// From this length the CPU's own string store is quicker, since it does not read the lines first.
#[cfg(target_arch = "x86_64")]
const BY_STRING: usize = 2048;

/// Hides a value, so that the loop above does not become a call to `memset`, for whose sake every
/// `free` would save its registers.
#[inline(always)]
fn opaque(mut value: usize) -> usize {
    // SAFETY: the assembly is empty.
    unsafe { core::arch::asm!("/* {} */", inout(reg) value, options(pure, nomem, nostack, preserves_flags)) };
    value
}
