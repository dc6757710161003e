//! One word for each thread, which holds its cell and picks the code that suits it.
//!
//! The word is a count of calls until the thread takes a cell, and then that cell's address with a lane in its
//! low bits. Once the thread is ending it is `AWAY`.
//!
//! On glibc the word is TLS, reached in assembly because `thread_local!` in a library that defines `malloc` may call it.
//! `libs2alloc.so` uses initial-exec TLS, for which a plugin's thread-locals may be too large. So the crate otherwise uses
//! a descriptor: the linker makes that a constant in an executable, and it calls the host's `malloc` only in a plugin.
//! Off glibc the word is the value of the pthread key whose destructor sees threads end.
#![allow(unsafe_code)]

use core::ffi::c_void;
use core::marker::PhantomData;
use core::ptr::{self, with_exposed_provenance};
use core::sync::atomic::Ordering::{Acquire, Release, SeqCst};
use core::sync::atomic::{AtomicU32, compiler_fence};

use super::thread_cell::{CellOwner, ThreadCell};
use crate::sys::hooks::Hook;
use crate::sys::{Once, Tuned, process};

const TAG_BITS: u32 = 7;
const TAG: usize = (1 << TAG_BITS) - 1;
/// The tag of a thread that has a cell and no lane, as on any CPU that is not [`Tuned`].
const NO_LANE: usize = 1 << (TAG_BITS - 1);
/// A lane is one of these bits. The layers above say what each means.
pub const LANES: usize = NO_LANE - 1;
const AWAY: usize = !TAG;
const NO_KEY: u32 = u32::MAX;

/// Stands for every thread. Its one implementation of [`ThreadLocal`] settles what the word holds.
pub struct AnyThread;

/// What a thread keeps in its cell.
pub trait ThreadLocal {
    /// The type of the value.
    type Value: Send + 'static;
    /// Takes the cell back from a thread that is ending.
    fn retire(owner: CellOwner<Self::Value>);
}

type Value = <AnyThread as ThreadLocal>::Value;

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
/// A word with a tag holds a cell whose `CellOwner` this thread has given up to it, and a lane only if the CPU is tuned.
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

/// Makes the key that sees threads end. Until then, or if there is none, no thread takes a cell.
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

/// Deletes the key, so that threads can outlive this code. They keep their cells.
pub fn close() {
    let key = KEY.load(Acquire);
    // Only glibc unloads code.
    if is_native() && key != NO_KEY && KEY.swap(NO_KEY, SeqCst) == key {
        // SAFETY: the key is ours, and nothing uses it from here on.
        unsafe { libc::pthread_key_delete(key) };
    }
}

/// Makes this thread forget its cell, and take no other.
pub fn leave() {
    // SAFETY: the word has no tag.
    unsafe { store(AWAY) };
}

unsafe extern "C" fn thread_ends(value: *mut c_void) {
    let word = if is_native() { load() } else { value.addr() };
    leave();
    if let Some(cell) = cell_in(word) {
        process::as_callback(|| AnyThread::retire(CellOwner(cell)));
    }
}

/// `word` came from [`load`], or is the key's value.
#[inline(always)]
fn cell_in(word: usize) -> Option<&'static ThreadCell<Value>> {
    // SAFETY: such a word with a tag holds a cell.
    (word & TAG != 0).then(|| unsafe { &*with_exposed_provenance(word & !TAG) })
}

/// This thread's cell.
pub fn cell() -> Option<&'static ThreadCell<Value>> {
    cell_in(load())
}

/// Counts a call by a thread that could take a cell, and answers with the count.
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

/// Gives this thread a cell until it ends, or retires the cell at once if that cannot be arranged.
pub fn install(owner: CellOwner<Value>) {
    let (before, cell) = (load(), ptr::from_ref(owner.cell()).expose_provenance());
    // SAFETY: the ownership goes into the word, or else is retired.
    if !(before & TAG == 0 && before != AWAY && watch_thread() && unsafe { store(cell | NO_LANE) }) {
        AnyThread::retire(owner);
    }
}

/// Moves a thread that has a cell to `lane`; to none if that is not one of [`LANES`].
pub fn change_lane(lane: usize) {
    let word = load();
    let is_lane = lane.is_power_of_two() && lane <= LANES && Tuned::get().is_some();
    if word & TAG != 0 {
        // SAFETY: the cell stays, and the CPU is tuned if there is a lane.
        unsafe { store(word & !TAG | if is_lane { lane } else { NO_LANE }) };
    }
}

/// Lends `work` the thread's value, unless it has none or is using it already. While another thread has it, this calls `wait`.
#[inline]
pub fn with<R>(wait: impl Fn(), work: impl FnOnce(Option<&mut Value>) -> R) -> R {
    let entered = cell().and_then(|cell| {
        while !cell.is_busy() {
            // SAFETY: the word stands for the ownership, and the value is only lent.
            match unsafe { cell.enter() } {
                Some(value) => return Some((cell, value)),
                None => wait(),
            }
        }
        None
    });
    let (cell, value) = entered.unzip();
    let result = work(value);
    cell.inspect(|cell| cell.leave());
    result
}

/// The calling thread's cell, in code that is compiled for a [`Tuned`] CPU.
#[derive(Clone, Copy)]
pub struct InLane<'a> {
    cell: &'a ThreadCell<Value>,
    this_thread: PhantomData<*mut ()>,
}

impl InLane<'_> {
    /// Lends `attempt` the thread's value. Fails too if another thread has that, or a call that this one has interrupted.
    #[inline(always)]
    pub fn attempt<R>(self, attempt: impl FnOnce(Tuned, &mut Value) -> Option<R>) -> Option<R> {
        // SAFETY: this thread owns the cell, and the value is only lent.
        let result = attempt(Tuned(()), unsafe { self.cell.enter() }?);
        self.cell.leave();
        result
    }
}

/// Runs `work` if the thread is in `LANE`, or in any of several; or else gives the arguments back.
///
/// As far as it is inlined, `work` is compiled for a [`Tuned`] CPU. If it captures nothing and the arguments are two
/// words at most, it is reached by a jump.
#[inline(always)]
pub fn in_lane<const LANE: usize, A, R>(arguments: A, work: impl FnOnce(InLane, A) -> R) -> Result<R, A> {
    /// # Safety
    /// `word` is this thread's, and has that lane.
    #[cfg_attr(target_arch = "x86_64", target_feature(enable = "aes,avx2,bmi1,bmi2,popcnt"))]
    #[cfg_attr(target_arch = "aarch64", target_feature(enable = "aes"))]
    unsafe fn tuned<const LANE: usize, A, R>(arguments: A, word: usize, work: impl FnOnce(InLane, A) -> R) -> R {
        let address = if LANE.is_power_of_two() { word - LANE } else { word & !TAG };
        // SAFETY: a word with a lane holds the address of a cell that the thread owns.
        work(InLane { cell: unsafe { &*with_exposed_provenance(address) }, this_thread: PhantomData }, arguments)
    }
    let word = load();
    if word & LANE & LANES == 0 {
        return Err(arguments);
    }
    // SAFETY: a thread has a lane only on a tuned CPU.
    Ok(unsafe { tuned::<LANE, A, R>(arguments, word, work) })
}
