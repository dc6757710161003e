//! One word for each thread, which holds its seat and picks the code that suits it.
//!
//! The word is a count of calls until the thread takes a seat, and then that seat's address with a lane in its
//! low bits. Once the thread is ending it is `AWAY`.
//!
//! On glibc the word is TLS, reached in assembly because `thread_local!` in a library that defines `malloc` may call it.
//! `libs2alloc.so` uses initial-exec TLS, for which a plugin's thread-locals may be too large. So the crate otherwise uses
//! a descriptor: the linker makes that a constant in an executable, and it calls the host's `malloc` only in a plugin.
//! Off glibc the word is the value of the pthread key whose destructor sees threads end.
#![allow(unsafe_code)]

use core::ffi::c_void;
use core::ptr::{self, with_exposed_provenance};
use core::sync::atomic::Ordering::{Acquire, Release, SeqCst};
use core::sync::atomic::{AtomicU32, compiler_fence};

use super::seat::{Seat, Tenancy};
use crate::sys::hooks::Hook;
use crate::sys::{Once, Tuned, process};

const TAG_BITS: u32 = 7;
const TAG: usize = (1 << TAG_BITS) - 1;
/// The tag of a thread that has a seat and no lane, as on any CPU that is not [`Tuned`].
const NO_LANE: usize = 1 << (TAG_BITS - 1);
/// A lane is one of these bits. What each means is the jobs' affair.
pub const LANES: usize = NO_LANE - 1;
const AWAY: usize = !TAG;
const NO_KEY: u32 = u32::MAX;

/// Stands for every thread. Its one implementation of [`Tenant`] settles what the word holds.
pub struct AnyThread;

/// What a thread keeps in its seat.
pub trait Tenant {
    /// That value.
    type Value: Send + 'static;
    /// Takes the seat back from a thread that is ending.
    fn retire(tenancy: Tenancy<Self::Value>);
}

type Value = <AnyThread as Tenant>::Value;

/// Work on the thread's value that usually succeeds inline. Two words at most travel in registers.
pub trait Job {
    /// The result.
    type Output;
    /// What an attempt finds.
    type Found;
    /// It is compiled for [`Tuned`] once for each lane, so mark it `inline(always)`.
    fn attempt<const LANE: usize>(&mut self, isa: Tuned, value: &mut Value) -> Option<Self::Found>;
    /// What follows, with the value no longer lent. Mark it `inline(always)` too, and have it jump to any slow path.
    fn finish(self, found: Option<Self::Found>) -> Self::Output;
}

static KEY: AtomicU32 = AtomicU32::new(NO_KEY);

#[cfg(target_env = "gnu")]
mod native {
    use core::arch::{asm, global_asm};

    /// Lends the word its mangled name, so that two versions of the crate can link together.
    pub static NAME: u8 = 0;

    global_asm!(
        ".pushsection .tbss, \"awT\", %nobits",
        ".p2align 3",
        ".globl {name}_word",
        ".hidden {name}_word",
        ".type {name}_word, %tls_object",
        ".size {name}_word, 8",
        "{name}_word: .zero 8",
        ".popsection",
        name = sym NAME,
    );

    /// How far this thread's word is from its thread pointer.
    #[cfg(feature = "static-tls")]
    #[inline(always)]
    fn offset() -> usize {
        let offset;
        // SAFETY: reads a GOT entry.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            asm!("mov {}, [rip + {}_word@GOTTPOFF]", out(reg) offset, sym NAME, options(pure, nomem, nostack, preserves_flags));
            #[cfg(target_arch = "aarch64")]
            asm!("adrp {0}, :gottprel:{1}_word", "ldr {0}, [{0}, #:gottprel_lo12:{1}_word]", out(reg) offset, sym NAME, options(nomem, nostack, preserves_flags));
        }
        offset
    }

    /// How far this thread's word is from its thread pointer.
    #[cfg(not(feature = "static-tls"))]
    #[inline(always)]
    fn offset() -> usize {
        let offset;
        // SAFETY: the ABI's call of a TLS descriptor. It should keep the vector registers, and before glibc 2.40 may not.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            asm!(
                "leaq {0}_word@tlsdesc(%rip), %rax", "call *{0}_word@tlscall(%rax)", sym NAME, out("rax") offset,
                out("zmm0") _, out("zmm1") _, out("zmm2") _, out("zmm3") _, out("zmm4") _, out("zmm5") _, out("zmm6") _, out("zmm7") _,
                out("zmm8") _, out("zmm9") _, out("zmm10") _, out("zmm11") _, out("zmm12") _, out("zmm13") _, out("zmm14") _, out("zmm15") _,
                out("zmm16") _, out("zmm17") _, out("zmm18") _, out("zmm19") _, out("zmm20") _, out("zmm21") _, out("zmm22") _, out("zmm23") _,
                out("zmm24") _, out("zmm25") _, out("zmm26") _, out("zmm27") _, out("zmm28") _, out("zmm29") _, out("zmm30") _, out("zmm31") _,
                out("k0") _, out("k1") _, out("k2") _, out("k3") _, out("k4") _, out("k5") _, out("k6") _, out("k7") _, options(att_syntax),
            );
            #[cfg(target_arch = "aarch64")]
            asm!(
                "adrp x0, :tlsdesc:{0}_word", "ldr x1, [x0, #:tlsdesc_lo12:{0}_word]", "add x0, x0, #:tlsdesc_lo12:{0}_word",
                ".tlsdesccall {0}_word", "blr x1", sym NAME, out("x0") offset, out("x1") _, out("x30") _,
            );
        }
        offset
    }

    #[inline(always)]
    pub(super) fn load() -> usize {
        let word;
        // SAFETY: reads this thread's word.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            asm!("mov {0}, fs:[{0}]", inout(reg) offset() => word, options(pure, readonly, nostack, preserves_flags));
            #[cfg(target_arch = "aarch64")]
            asm!("ldr {0}, [{1}, {0}]", inout(reg) offset() => word, in(reg) crate::sys::process::thread_id(), options(readonly, nostack, preserves_flags));
        }
        word
    }

    /// # Safety
    /// The word is one that the parent module describes.
    #[inline(always)]
    pub(super) unsafe fn store(word: usize) {
        // SAFETY: writes this thread's word.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            asm!("mov fs:[{}], {}", in(reg) offset(), in(reg) word, options(nostack, preserves_flags));
            #[cfg(target_arch = "aarch64")]
            asm!("str {}, [{}, {}]", in(reg) word, in(reg) crate::sys::process::thread_id(), in(reg) offset(), options(nostack, preserves_flags));
        }
    }
}

#[inline(always)]
fn is_native() -> bool {
    cfg!(target_env = "gnu") && !Hook::KeyTls.is_set()
}

#[inline(always)]
fn load() -> usize {
    #[cfg(target_env = "gnu")]
    if is_native() {
        return native::load();
    }
    match KEY.load(Acquire) {
        NO_KEY => AWAY,
        // SAFETY: the key exists.
        key => unsafe { libc::pthread_getspecific(key) }.addr(),
    }
}

/// # Safety
/// A word with a tag holds a seat whose tenancy this thread has given up to it, and a lane only if the CPU is tuned.
unsafe fn store(word: usize) -> bool {
    compiler_fence(SeqCst);
    #[cfg(target_env = "gnu")]
    if is_native() {
        // SAFETY: the caller vouches for the word.
        unsafe { native::store(word) };
        return true;
    }
    // SAFETY: likewise.
    unsafe { set_key(word) }
}

/// # Safety
/// As for [`store`].
unsafe fn set_key(word: usize) -> bool {
    let key = KEY.load(Acquire);
    // SAFETY: the key exists, and its destructor takes any word that the caller may give.
    key != NO_KEY && unsafe { libc::pthread_setspecific(key, ptr::without_provenance(word)) } == 0
}

/// Arranges for the key's destructor to run when this thread ends. For a high key this calls `calloc`,
/// so the word is left away.
#[cold]
fn watch_thread() -> bool {
    let saved = process::errno();
    // SAFETY: the word has no tag.
    let watched = unsafe { store(AWAY) && set_key(AWAY) };
    process::set_errno(saved);
    watched
}

/// Makes the key that sees threads end. Until then, or if there is none, no thread takes a seat.
pub fn open() {
    static OPENED: Once<()> = Once::new();
    OPENED.get_or_init(|| {
        let mut key = NO_KEY;
        // SAFETY: `key` is writable, and the destructor is sound for the key's values.
        if unsafe { libc::pthread_key_create(&mut key, Some(thread_ends)) } == 0 {
            KEY.store(key, Release);
        }
    });
}

/// Deletes the key, so that threads can outlive this code. They keep their seats.
pub fn close() {
    let key = KEY.load(Acquire);
    // Only glibc unloads code.
    if is_native() && key != NO_KEY && KEY.swap(NO_KEY, SeqCst) == key {
        // SAFETY: the key is ours, and nothing uses it from here on.
        unsafe { libc::pthread_key_delete(key) };
    }
}

/// Makes this thread forget its seat, and take no other.
pub fn leave() {
    // SAFETY: the word has no tag.
    unsafe { store(AWAY) };
}

unsafe extern "C" fn thread_ends(value: *mut c_void) {
    let word = if is_native() { load() } else { value.addr() };
    leave();
    if let Some(seat) = seat_in(word) {
        process::as_callback(|| AnyThread::retire(Tenancy(seat)));
    }
}

/// `word` came from [`load`], or is the key's value.
#[inline(always)]
fn seat_in(word: usize) -> Option<&'static Seat<Value>> {
    // SAFETY: such a word with a tag holds a seat.
    (word & TAG != 0).then(|| unsafe { &*with_exposed_provenance(word & !TAG) })
}

/// This thread's seat.
pub fn seat() -> Option<&'static Seat<Value>> {
    seat_in(load())
}

/// Counts a call by a thread that could take a seat, and answers with the count.
#[inline]
pub fn count_call() -> Option<usize> {
    let word = load();
    (word & TAG == 0 && word != AWAY).then(|| {
        // The count must end with the thread: libc frees a few blocks after the last destructor.
        if word == 0 && is_native() {
            watch_thread();
        }
        // SAFETY: the word has no tag.
        unsafe { store(word + (1 << TAG_BITS)) };
        (word >> TAG_BITS) + 1
    })
}

/// Seats this thread until it ends, or retires the tenancy at once if that cannot be arranged.
pub fn sit(tenancy: Tenancy<Value>) {
    let (before, seat) = (load(), ptr::from_ref(tenancy.seat()).expose_provenance());
    // SAFETY: the tenancy goes into the word, or else is retired.
    if !(before & TAG == 0 && before != AWAY && watch_thread() && unsafe { store(seat | NO_LANE) }) {
        AnyThread::retire(tenancy);
    }
}

/// Moves a thread that has a seat to `lane`; to none if that is not one of [`LANES`].
pub fn change_lane(lane: usize) {
    let word = load();
    let is_lane = lane.is_power_of_two() && lane <= LANES && Tuned::get().is_some();
    if word & TAG != 0 {
        // SAFETY: the seat stays, and the CPU is tuned if there is a lane.
        unsafe { store(word & !TAG | if is_lane { lane } else { NO_LANE }) };
    }
}

/// Lends `work` the thread's value, unless it has none or is using it already. While a visitor has it, this calls `wait`.
#[inline]
pub fn with<R>(wait: impl Fn(), work: impl FnOnce(Option<&mut Value>) -> R) -> R {
    let entered = seat().and_then(|seat| {
        while !seat.is_busy() {
            // SAFETY: the word has the tenancy, and the value is only lent.
            match unsafe { seat.enter() } {
                Some(value) => return Some((seat, value)),
                None => wait(),
            }
        }
        None
    });
    let (seat, value) = entered.unzip();
    let result = work(value);
    seat.inspect(|seat| seat.leave());
    result
}

/// Runs `job` if the thread is in `LANE`, or in any of several; or else `otherwise`.
#[inline(always)]
pub fn run<const LANE: usize, J: Job>(job: J, otherwise: impl FnOnce(J) -> J::Output) -> J::Output {
    let word = load();
    if word & LANE & LANES == 0 {
        return otherwise(job);
    }
    let seat = if LANE.is_power_of_two() { word - LANE } else { word & !TAG };
    // SAFETY: a word with a lane has a seat's tenancy, on a tuned CPU.
    unsafe { in_lane::<LANE, J>(job, &*with_exposed_provenance(seat)) }
}

/// # Safety
/// The CPU is tuned, and this thread has the tenancy.
#[cfg_attr(target_arch = "x86_64", target_feature(enable = "aes,avx2,bmi1,bmi2"))]
#[cfg_attr(target_arch = "aarch64", target_feature(enable = "aes"))]
unsafe fn in_lane<const LANE: usize, J: Job>(mut job: J, seat: &Seat<Value>) -> J::Output {
    // SAFETY: the caller vouches for the tenancy, and the value is only lent.
    let Some(value) = (unsafe { seat.enter() }) else { return job.finish(None) };
    let found = job.attempt::<LANE>(Tuned(()), value);
    seat.leave();
    job.finish(found)
}
