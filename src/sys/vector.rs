//! Wiping and zero checks on vector registers.
//!
//! Sizes vary from call to call, so a loop's exit would be mispredicted. Up to 256 bytes these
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

/// Where a loop takes over from overlapping accesses.
pub const UNROLLED: usize = 256;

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

/// Four pieces of `width` bytes that together cover `width..=4 * width` bytes at `start`.
#[inline(always)]
fn cover(start: usize, len: usize, width: usize) -> [usize; 4] {
    let inner = width.min(len - width);
    let last = start + len - width;
    [start, start + inner, last - inner, last]
}

/// Whether the 16 to 64 bytes at `start` are zero.
///
/// # Safety
/// They are readable.
#[inline(always)]
pub unsafe fn short_is_zero(start: usize, len: usize) -> bool {
    // SAFETY: `cover` stays within the bytes.
    unsafe { gather::<Narrow>(cover(start, len, 16)).is_zero() }
}

/// Whether `len` bytes at `start` are zero.
///
/// # Safety
/// They are readable, and the CPU has `W`.
#[inline(always)]
pub unsafe fn is_zero<W: Vector>(start: usize, len: usize) -> bool {
    // SAFETY: `cover` stays within the bytes, and so do runs of 128 that start at or before `last`.
    unsafe {
        if len <= 64 {
            return short_is_zero(start, len);
        }
        if len <= UNROLLED {
            let pieces = cover(start, len, 64);
            return gather::<W>(pieces).or(gather(pieces.map(|at| at + 32))).is_zero();
        }
        let run = |at: usize| [at, at + 32, at + 64, at + 96];
        let (mut at, last) = (start, start + len - 128);
        let mut seen = gather::<W>(run(last));
        while at < last {
            seen = seen.or(gather(run(at)));
            at += 128;
        }
        seen.is_zero()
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
            scatter::<Narrow>(cover(start, len, 16));
        } else if len <= UNROLLED {
            let pieces = cover(start, len, 64);
            scatter::<W>(pieces);
            scatter::<W>(pieces.map(|at| at + 32));
        } else {
            let run = |at: usize| [at, at + 32, at + 64, at + 96];
            let (mut at, last) = (start, start + len - 128);
            while at < last {
                scatter::<W>(run(at));
                at = opaque(at + 128);
            }
            scatter::<W>(run(last));
        }
    }
}

/// Hides a value, so that the loop above does not become a call to `memset`, for whose sake every
/// `free` would save its registers.
#[inline(always)]
fn opaque(mut value: usize) -> usize {
    // SAFETY: the assembly is empty.
    unsafe { core::arch::asm!("/* {} */", inout(reg) value, options(pure, nomem, nostack, preserves_flags)) };
    value
}
