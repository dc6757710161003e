//! Wiping and zero checks on vector registers.
//!
//! Sizes vary from call to call, so a loop's exit would be mispredicted. Up to 128 bytes these
//! routines instead make a fixed number of overlapping accesses. Every length is 16 at least,
//! and but for a wipe's it is a multiple of 16.
//!
//! A debug build need not inline the long ones: unoptimised, each copy takes kilobytes of its caller's stack.
#![allow(unsafe_code)]

#[cfg(target_arch = "aarch64")]
use core::arch::aarch64::*;
#[cfg(target_arch = "x86_64")]
use core::arch::x86_64::*;
use core::ptr::with_exposed_provenance_mut as pointer;

use super::hints::opaque;

/// Bytes in registers. The methods are unsafe because the CPU must have them.
pub trait Vector: Copy {
    /// # Safety
    /// The CPU has this type.
    unsafe fn or(self, other: Self) -> Self;
    /// # Safety
    /// The CPU has this type.
    unsafe fn is_zero(self) -> bool;
    /// # Safety
    /// The CPU has this type.
    unsafe fn and(self, other: Self) -> Self;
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
    ($type:ty, |$a:ident, $b:ident| $or:expr, $and:expr, $is_zero:expr) => {
        impl Vector for $type {
            #[inline(always)]
            unsafe fn or(self, $b: Self) -> Self {
                let $a = self;
                // SAFETY: the caller vouches for the CPU.
                unsafe { $or }
            }
            #[inline(always)]
            unsafe fn and(self, $b: Self) -> Self {
                let $a = self;
                // SAFETY: the caller vouches for the CPU.
                unsafe { $and }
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
vector!(
    Narrow,
    |a, b| _mm_or_si128(a, b),
    _mm_and_si128(a, b),
    _mm_movemask_epi8(_mm_cmpeq_epi8(a, _mm_setzero_si128())) == 0xffff
);
#[cfg(target_arch = "x86_64")]
vector!(Widest, |a, b| _mm256_or_si256(a, b), _mm256_and_si256(a, b), _mm256_testz_si256(a, a) != 0);
#[cfg(target_arch = "aarch64")]
vector!(Narrow, |a, b| vorrq_u32(a, b), vandq_u32(a, b), vmaxvq_u32(a) == 0);
vector!(Pair, |a, b| [a[0].or(b[0]), a[1].or(b[1])], [a[0].and(b[0]), a[1].and(b[1])], a[0].or(a[1]).is_zero());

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

/// Four pieces of `piece` bytes that together cover from one to four times that many at `start`.
#[inline(always)]
fn cover(start: usize, len: usize, piece: usize) -> [usize; 4] {
    // Just over a third: enough to leave no gap, and never more than a piece.
    let step = ((len - piece) * if piece == 16 { 44 } else { 43 }) >> 7;
    [start, start + step, start + 2 * step, start + (len - piece)]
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
        let second = start + len.min(64) - 32;
        pointer::<W>(start).read_unaligned().or(pointer::<W>(second).read_unaligned()).is_zero()
    }
}

/// Whether `len` bytes at each of `starts` are zero, where that is from 32 to 64.
///
/// # Safety
/// They are readable, and the CPU has `W`.
#[inline(always)]
pub unsafe fn heads_are_zero<W: Vector>(starts: [usize; 4], len: usize) -> bool {
    let [a, b, c, d] = starts;
    let second = len - 32;
    // SAFETY: every access stays within the bytes.
    unsafe { gather::<W>(starts).or(gather([a + second, b + second, c + second, d + second])).is_zero() }
}

/// Whether `len` bytes at `start` are zero.
///
/// # Safety
/// They are readable, and the CPU has `W`.
#[cfg_attr(not(debug_assertions), inline(always))]
pub unsafe fn is_zero<W: Vector>(start: usize, len: usize) -> bool {
    // SAFETY: `cover` stays within the bytes, and so do runs that start at or before `last`.
    unsafe {
        if len.wrapping_sub(32) <= 96 {
            return gather::<W>(cover(start, len, 32)).is_zero();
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

/// [`is_zero`] with the widest vectors, for code that is compiled without them.
///
/// # Safety
/// The bytes are readable, and the CPU is tuned.
#[cfg_attr(target_arch = "x86_64", target_feature(enable = "avx2"))]
pub unsafe fn is_zero_if_tuned(start: usize, len: usize) -> bool {
    // The CPU fetches ahead only within a page, so memory that is far away comes sooner from several places at once.
    let quarter = if len >= IN_QUARTERS { len / 4 / 128 * 128 } else { 0 };
    // SAFETY: the caller vouches for both, and the four quarters lie within the bytes. So does the last run.
    unsafe {
        let mut seen = core::mem::zeroed::<Widest>();
        for at in (start..start + quarter).step_by(64) {
            let lines = [at, at + quarter, at + 2 * quarter, at + 3 * quarter];
            seen = seen.or(gather(lines)).or(gather(lines.map(|line| line + 32)));
        }
        let done = (4 * quarter).saturating_sub(128);
        seen.is_zero() && is_zero::<Widest>(start + done, len - done)
    }
}

/// From this length a check reads each quarter of the bytes at once.
const IN_QUARTERS: usize = 8 << 10;

/// Bytes that are all ones, but for the eight in the middle.
static HOLE: [u64; 33] = {
    let mut words = [u64::MAX; 33];
    words[16] = 0;
    words
};

/// The OR of the vectors at `offsets` from `start`, without the eight bytes at offset `hole`. Each ends within 128 bytes.
#[inline(always)]
unsafe fn gather_around<W: Vector, const N: usize>(start: usize, offsets: [usize; N], hole: usize) -> W {
    // SAFETY: the caller vouches for the CPU and the addresses, and the masks lie within `HOLE`.
    unsafe {
        let (mask, mut seen) = (HOLE.as_ptr().cast::<W>().byte_add(128 - hole.min(128)), core::mem::zeroed::<W>());
        for at in offsets {
            seen = seen.or(pointer::<W>(start + at).read_unaligned().and(mask.byte_add(at).read_unaligned()));
        }
        seen
    }
}

/// [`head_is_zero`], but for any among the eight bytes at offset `hole`, a multiple of 8.
///
/// # Safety
/// They are readable, and the CPU has `W`.
#[inline(always)]
pub unsafe fn head_is_zero_but_for<W: Vector>(start: usize, len: usize, hole: usize) -> bool {
    // SAFETY: every access stays within the bytes.
    unsafe {
        if len < 32 {
            return gather_around::<Narrow, 1>(start, [0], hole).is_zero();
        }
        gather_around::<W, 2>(start, [0, len.min(64) - 32], hole).is_zero()
    }
}

/// Whether `len` bytes at `start` are zero, but for any among the eight at offset `hole`, a multiple of 8.
///
/// # Safety
/// They are readable, and the CPU has `W`.
#[cfg_attr(not(debug_assertions), inline(always))]
pub unsafe fn is_zero_but_for<W: Vector>(start: usize, len: usize, hole: usize) -> bool {
    // SAFETY: every access stays within the bytes.
    unsafe {
        if len.wrapping_sub(32) <= 96 {
            return gather_around::<W, 4>(start, cover(0, len, 32), hole).is_zero();
        }
        if len < 32 {
            return gather_around::<Narrow, 1>(start, [0], hole).is_zero();
        }
        // Every run is masked, so that the loop's length does not depend on the hole, which no CPU could predict.
        let (mut at, last) = (0, len - 128);
        let mut seen = gather_around::<W, 4>(start + last, run(0), hole.wrapping_sub(last));
        loop {
            seen = seen.or(gather_around::<W, 4>(start + at, run(0), hole.wrapping_sub(at)));
            at += 128;
            if at >= last {
                return seen.is_zero();
            }
        }
    }
}

/// Zeroes the bytes from `start` through the 16 at offset `last`; or only the first 16, if that is below zero.
///
/// # Safety
/// They are writable, and the CPU has `W`.
#[cfg_attr(not(debug_assertions), inline(always))]
pub unsafe fn wipe<W: Vector>(start: usize, last: usize) {
    // SAFETY: as in `is_zero`.
    unsafe {
        if last <= 48 {
            return scatter::<Narrow>(cover(start, last + 16, 16));
        }
        if (last as isize) < 0 {
            return pointer::<Narrow>(start).write_unaligned(core::mem::zeroed());
        }
        let len = last + 16;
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
            // Otherwise this becomes a call to `memset`, for whose sake every `free` would save its registers.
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
