//! One word for each thread, which lends the thread's own value and picks the code that suits it.
//!
//! The word is a count of calls until the thread adopts a value, and then a pointer with a [`Lane`]
//! in its low bits. While the value is lent, and once the thread is ending, the word is `AWAY`, so
//! there is never a second `&mut`, not even in a signal handler.
//!
//! On glibc the word is initial-exec TLS, because `thread_local!` in a shared library may call
//! `malloc`. Elsewhere it is the value of the pthread key whose destructor sees threads end.

use core::ffi::c_void;
use core::marker::PhantomData;
use core::ptr::{self, with_exposed_provenance_mut};
use core::sync::atomic::Ordering::{Acquire, Release, SeqCst};
use core::sync::atomic::{AtomicU32, compiler_fence};

use crate::sys::hooks::Hook;
use crate::sys::{Once, Tuned, process};

const TAG_BITS: u32 = 6;
const TAG: usize = (1 << TAG_BITS) - 1;
const AWAY: usize = !TAG;
const NO_KEY: u32 = u32::MAX;

/// Which copy of a [`Job`] a thread runs. What the lanes mean is the job's affair.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Lane {
    /// Tested for first.
    First = 1,
    /// Tested for second.
    Second = 2,
    /// Tested for third.
    Third = 4,
    /// Tested for only by [`Local::run_fourth`].
    Fourth = 8,
    /// Only [`Local::attempt_aside`] makes attempts.
    Aside = 16,
    /// No attempt. The only lane of a CPU that is not [`Tuned`].
    None = 32,
}

/// A value that a thread can own.
pub trait Tenant: Send + 'static {
    /// Takes the value back from a thread that is ending.
    fn retire(&'static mut self);
}

/// Work on the thread's value that usually succeeds inline. Two words at most travel in registers.
pub trait Attempt<T>: Copy {
    /// The result.
    type Output;
    /// It is compiled for [`Tuned`] once for each lane, so mark it `inline(always)`.
    fn attempt(self, isa: Tuned, lane: Lane, value: &mut T) -> Option<Self::Output>;
}

/// An attempt and what follows if it fails, which is reached by a jump rather than by a return.
pub trait Job<T>: Attempt<T> {
    /// The value is not lent while this runs.
    fn fall_back(self) -> Self::Output;
}

/// The job of making an attempt, and no more.
#[derive(Clone, Copy)]
struct Alone<A>(A);

impl<T, A: Attempt<T>> Attempt<T> for Alone<A> {
    type Output = Option<A::Output>;

    #[inline(always)]
    fn attempt(self, isa: Tuned, lane: Lane, value: &mut T) -> Option<Self::Output> {
        Some(self.0.attempt(isa, lane, value))
    }
}

impl<T, A: Attempt<T>> Job<T> for Alone<A> {
    fn fall_back(self) -> Self::Output {
        None
    }
}

/// The thread's word, as the home of a `T`.
pub struct Local<T>(PhantomData<fn(T) -> T>);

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

    // Each access reads the word's distance from the thread pointer anew, from a GOT entry that the loader has
    // filled in. To keep it through an attempt would cost a register, and saving one costs more.

    #[inline(always)]
    pub fn load() -> usize {
        let word;
        // SAFETY: reads this thread's word.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            asm!(
                "mov {0}, qword ptr [rip + {name}_word@GOTTPOFF]",
                "mov {0}, qword ptr fs:[{0}]",
                out(reg) word, name = sym NAME, options(readonly, nostack, preserves_flags),
            );
            #[cfg(target_arch = "aarch64")]
            asm!(
                "adrp {0}, :gottprel:{name}_word",
                "ldr {0}, [{0}, #:gottprel_lo12:{name}_word]",
                "ldr {0}, [{1}, {0}]",
                out(reg) word, in(reg) crate::sys::process::thread_id(), name = sym NAME, options(readonly, nostack, preserves_flags),
            );
        }
        word
    }

    #[inline(always)]
    pub fn store(word: usize) {
        // SAFETY: writes this thread's word.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            asm!(
                "mov {0}, qword ptr [rip + {name}_word@GOTTPOFF]",
                "mov qword ptr fs:[{0}], {1}",
                out(reg) _, in(reg) word, name = sym NAME, options(nostack, preserves_flags),
            );
            #[cfg(target_arch = "aarch64")]
            asm!(
                "adrp {0}, :gottprel:{name}_word",
                "ldr {0}, [{0}, #:gottprel_lo12:{name}_word]",
                "str {1}, [{2}, {0}]",
                out(reg) _, in(reg) word, in(reg) crate::sys::process::thread_id(), name = sym NAME, options(nostack, preserves_flags),
            );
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

#[inline(always)]
fn store(word: usize) {
    compiler_fence(SeqCst);
    #[cfg(target_env = "gnu")]
    if is_native() {
        return native::store(word);
    }
    set_key(word);
}

fn set_key(word: usize) -> bool {
    let key = KEY.load(Acquire);
    // SAFETY: the key exists, and its destructor takes any word that this module stores.
    key != NO_KEY && unsafe { libc::pthread_setspecific(key, ptr::without_provenance(word)) } == 0
}

/// Arranges for the key's destructor to run when this thread ends, and leaves the word away: for a
/// high key this calls `calloc`.
#[cold]
fn watch_thread() -> bool {
    store(AWAY);
    let saved = process::errno();
    let watched = set_key(AWAY);
    process::set_errno(saved);
    watched
}

impl<T: Tenant> Local<T> {
    /// # Safety
    /// There is one word, so a program makes only one `Local`.
    pub const unsafe fn new() -> Self {
        assert!(align_of::<T>() > TAG);
        Self(PhantomData)
    }

    /// Makes the key that sees threads end. Until then, or if there is none, no thread adopts a value.
    pub fn open(&self) {
        static OPENED: Once<()> = Once::new();
        OPENED.get_or_init(|| {
            let mut key = NO_KEY;
            // SAFETY: `key` is writable, and the destructor is sound for the key's values.
            if unsafe { libc::pthread_key_create(&mut key, Some(Self::thread_ends)) } == 0 {
                KEY.store(key, Release);
            }
        });
    }

    /// Deletes the key, so that threads can outlive this code. They keep what they have adopted.
    pub fn close(&self) {
        let key = KEY.load(Acquire);
        // Only glibc unloads code.
        if is_native() && key != NO_KEY && KEY.swap(NO_KEY, SeqCst) == key {
            // SAFETY: the key is ours, and nothing uses it from here on.
            unsafe { libc::pthread_key_delete(key) };
        }
    }

    unsafe extern "C" fn thread_ends(value: *mut c_void) {
        let word = if is_native() { load() } else { value.addr() };
        store(AWAY);
        if word & TAG != 0 {
            // SAFETY: the word held the only reference, and no longer does.
            unsafe { Self::value(word) }.retire();
        }
    }

    /// # Safety
    /// `word` holds a value, and has been taken out of the thread's word.
    #[inline(always)]
    unsafe fn value<'a>(word: usize) -> &'a mut T {
        // SAFETY: `adopt` made the word from a `&'static mut T`.
        unsafe { &mut *with_exposed_provenance_mut(word & !TAG) }
    }

    /// Counts a call by a thread that could adopt a value, and answers with the count.
    pub fn count_call(&self) -> Option<usize> {
        let word = load();
        (word & TAG == 0 && word != AWAY).then(|| {
            // The count must end with the thread: libc frees a few blocks after the last destructor.
            if word == 0 && is_native() {
                watch_thread();
            }
            store(word + (1 << TAG_BITS));
            (word >> TAG_BITS) + 1
        })
    }

    /// Gives this thread `value` until it ends, or retires the value at once if that cannot be arranged.
    pub fn adopt(&self, value: &'static mut T, lane: Lane) {
        let before = load();
        if before & TAG != 0 || before == AWAY {
            return value.retire();
        }
        if !watch_thread() {
            return value.retire();
        }
        store(ptr::from_mut(value).expose_provenance() | Lane::None as usize);
        self.change_lane(lane);
    }

    /// Moves a thread that has a value to another lane.
    pub fn change_lane(&self, lane: Lane) {
        let word = load();
        if word & TAG != 0 && Tuned::get().is_some() {
            store(word & !TAG | lane as usize);
        }
    }

    /// Lends `work` the thread's value, if it has one that is not lent already.
    #[inline]
    pub fn with<R>(&self, work: impl FnOnce(Option<&mut T>) -> R) -> R {
        let word = load();
        let owned = word & TAG != 0;
        if owned {
            store(AWAY);
        }
        // SAFETY: the word is away until `work` returns.
        let result = work(owned.then(|| unsafe { Self::value(word) }));
        if owned {
            store(word);
        }
        result
    }

    /// Runs `job` in the thread's lane, or `otherwise` if that is none of the first three.
    #[inline(always)]
    pub fn run<J: Job<T>>(&self, job: J, otherwise: impl FnOnce() -> J::Output) -> J::Output {
        let word = load();
        // SAFETY: these lanes are given only on a tuned CPU, and only with a value.
        unsafe {
            // One bit each, so that the commonest is tested first rather than through a jump table.
            if word & Lane::First as usize != 0 {
                Self::in_lane::<J, { Lane::First as usize }>(job, word)
            } else if word & Lane::Second as usize != 0 {
                Self::in_lane::<J, { Lane::Second as usize }>(job, word)
            } else if word & Lane::Third as usize != 0 {
                Self::in_lane::<J, { Lane::Third as usize }>(job, word)
            } else {
                otherwise()
            }
        }
    }

    /// Runs `job` if the thread is in [`Lane::Fourth`], or else `otherwise`.
    #[inline(always)]
    pub fn run_fourth<J: Job<T>>(&self, job: J, otherwise: impl FnOnce() -> J::Output) -> J::Output {
        let word = load();
        if word & Lane::Fourth as usize == 0 {
            return otherwise();
        }
        // SAFETY: this lane is given only on a tuned CPU, and only with a value.
        unsafe { Self::in_lane::<J, { Lane::Fourth as usize }>(job, word) }
    }

    /// Makes `attempt` as in [`Lane::Aside`], if the thread is in any lane that makes attempts.
    #[inline(always)]
    pub fn attempt_aside<A: Attempt<T>>(&self, attempt: A) -> Option<A::Output> {
        let word = load();
        if word & (TAG - Lane::None as usize) == 0 {
            return None;
        }
        // SAFETY: these lanes are given only on a tuned CPU, and only with a value.
        unsafe { Self::in_lane::<_, { Lane::Aside as usize }>(Alone(attempt), word) }
    }

    /// # Safety
    /// The CPU is tuned, and `word` is the thread's word, which holds a value in lane `LANE`; or for
    /// [`Lane::Aside`], in any.
    #[cfg_attr(target_arch = "x86_64", target_feature(enable = "aes,avx2,bmi1,bmi2"))]
    #[cfg_attr(target_arch = "aarch64", target_feature(enable = "aes"))]
    unsafe fn in_lane<J: Job<T>, const LANE: usize>(job: J, word: usize) -> J::Output {
        let lane = [Lane::First, Lane::Second, Lane::Third, Lane::Fourth, Lane::Aside][LANE.ilog2() as usize];
        store(AWAY);
        // SAFETY: the word is away until the attempt returns.
        let attempt = job.attempt(Tuned(()), lane, unsafe {
            &mut *with_exposed_provenance_mut(if lane == Lane::Aside { word & !TAG } else { word - LANE })
        });
        store(word);
        match attempt {
            Some(output) => output,
            None => job.fall_back(),
        }
    }
}
