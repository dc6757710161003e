//! The registers and the memory that a walk up the stack reads.
//!
//! Unwind tables can be wrong or missing, so a walk may ask for any address. A word is read only
//! from the running thread's own stack, or from a page that the kernel has just called readable.
#![allow(unsafe_code)]

use core::arch::asm;
use core::marker::PhantomData;
use core::mem::offset_of;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use linux_raw_sys::general::{__NR_futex, FUTEX_WAIT_PRIVATE};
use rustix::io::Errno;
use s2alloc_linux::process::{auxiliary, thread_pointer};
use s2alloc_linux::syscall::syscall;

/// No page is smaller than this.
const PAGE: usize = 4096;
/// A stack pointer further than this below the top of the thread's stack is on another stack.
const DEEPEST: usize = 256 << 20;
/// The kernel puts no other mapping so close to the top of the first stack. It need not be asked about that, which a
/// sandbox with one thread may not allow.
const SURELY_FIRST: usize = 1 << 20;

/// What it takes to find a frame's caller.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Registers {
    /// An address within the instruction that the frame is at.
    pub pc: usize,
    /// The stack pointer.
    pub sp: usize,
    /// The register that is the frame pointer in functions that keep one.
    pub fp: usize,
    /// AArch64's link register, or zero where its value is not known.
    pub link: usize,
}

impl Registers {
    /// Those of the function that this is written in.
    #[inline(always)]
    pub fn here() -> Self {
        let mut here = Self::default();
        // SAFETY: only copies registers.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            asm!(
                "lea rax, [rip]", "mov rcx, rsp", "mov rdx, rbp",
                out("rax") here.pc, out("rcx") here.sp, out("rdx") here.fp,
                options(nomem, nostack, preserves_flags),
            );
            #[cfg(target_arch = "aarch64")]
            asm!(
                "adr x9, .", "mov x10, sp", "mov x11, x29", "mov x12, x30",
                out("x9") here.pc, out("x10") here.sp, out("x11") here.fp, out("x12") here.link,
                options(nomem, nostack, preserves_flags),
            );
        }
        here
    }
}

/// Whether the kernel can read the word at `address`. It is asked through `futex`, which sandboxes allow.
pub fn is_readable(address: usize) -> bool {
    const UNLIKELY: usize = 0x5a2c_93e7;
    let no_time = [0usize; 2];
    let wait = FUTEX_WAIT_PRIVATE as usize;
    // rustix takes a reference, which a wild address must not become.
    // SAFETY: a wait only reads the word, and this one ends at once.
    let outcome = unsafe { syscall(__NR_futex, [address, wait, UNLIKELY, no_time.as_ptr() as usize]) };
    matches!(outcome, Err(Errno::AGAIN | Errno::TIMEDOUT))
}

/// An address above every frame of the first stack.
#[inline]
fn first_top() -> usize {
    static FIRST: AtomicUsize = AtomicUsize::new(0);
    if FIRST.load(Relaxed) == 0 {
        FIRST.store(auxiliary(libc::AT_RANDOM), Relaxed);
    }
    FIRST.load(Relaxed)
}

/// The page that ends the stack on which this thread began, if `sp` could be on it. libc puts a
/// thread's control block just above its stack, and the kernel its random bytes above the first.
#[inline]
fn top_page(sp: usize) -> Option<usize> {
    let above = [thread_pointer(), first_top()].map(|top| top.wrapping_sub(sp));
    let distance = above[0].min(above[1]);
    (distance < DEEPEST).then(|| (sp + distance) / PAGE)
}

/// The end of the thread's own stack, if that is readable all the way down to `sp`.
#[inline]
fn own_stack_end(sp: usize) -> Option<usize> {
    const COUNT: usize = 2 * DEEPEST / PAGE;
    /// For some stacks, the top page times `COUNT`, plus how many pages from there down are readable.
    /// Its length is prime, since stacks lie at even distances.
    static CHECKED: [AtomicUsize; 509] = [const { AtomicUsize::new(0) }; 509];

    if first_top().wrapping_sub(sp) < SURELY_FIRST {
        return Some(first_top().next_multiple_of(PAGE));
    }
    let top = top_page(sp)?;
    let entry = &CHECKED[top as u32 as usize % CHECKED.len()];
    let known = entry.load(Relaxed);
    let mut pages = if known / COUNT == top { known % COUNT } else { 0 };
    while pages <= top - sp / PAGE {
        if !is_readable((top - pages) * PAGE) {
            return None;
        }
        pages += 1;
        entry.store(top * COUNT + pages, Relaxed);
    }
    Some((top + 1) * PAGE)
}

/// Reads words for one walk, on one thread.
pub struct StackReader {
    /// The start and the length of what is known to be readable. Both are multiples of a word.
    start: usize,
    len: usize,
    this_thread: PhantomData<*const ()>,
}

impl StackReader {
    /// Starts from what is known about the stack that the caller runs on.
    ///
    /// # Safety
    /// A page that is readable when it is first read stays so while the reader lives: the kernel is asked once. Its
    /// answers about a thread's stack outlast the reader and the thread, so every word that is asked for between the
    /// stack pointer and that stack's top must be readable. The words of live frames are.
    #[inline(always)]
    pub unsafe fn new() -> Self {
        let sp = Registers::here().sp;
        let start = sp / PAGE * PAGE;
        Self { start, len: own_stack_end(sp).map_or(PAGE, |end| end - start), this_thread: PhantomData }
    }

    /// The word at `address`, if that is aligned and readable.
    #[inline(always)]
    pub fn word(&mut self, address: usize) -> Option<usize> {
        if !address.is_multiple_of(size_of::<usize>()) {
            return None;
        }
        if address.wrapping_sub(self.start) >= self.len {
            (self.start, self.len) = (Self::readable_page(address)?, PAGE);
        }
        let word;
        // SAFETY: the page was readable, and `new`'s caller vouches that it still is. The load is in assembly because
        // the word may be anyone's, uninitialized or changing.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            asm!("mov {}, [{}]", lateout(reg) word, in(reg) address, options(readonly, nostack, preserves_flags));
            #[cfg(target_arch = "aarch64")]
            asm!("ldr {}, [{}]", lateout(reg) word, in(reg) address, options(readonly, nostack, preserves_flags));
        }
        Some(word)
    }

    #[cold]
    fn readable_page(address: usize) -> Option<usize> {
        is_readable(address).then_some(address / PAGE * PAGE)
    }

    /// Whether the code at `address` is what a signal handler returns to: a call of `rt_sigreturn`.
    pub fn is_signal_return(&mut self, address: usize) -> bool {
        #[cfg(target_arch = "x86_64")]
        const CODE: &[u8] = &[0x48, 0xc7, 0xc0, 0x0f, 0, 0, 0, 0x0f, 0x05];
        #[cfg(target_arch = "aarch64")]
        const CODE: &[u8] = &[0x68, 0x11, 0x80, 0xd2, 0x01, 0, 0, 0xd4];
        CODE.iter().enumerate().all(|(index, &byte)| {
            let at = address.wrapping_add(index);
            self.word(at & !7).is_some_and(|word| word.to_ne_bytes()[at & 7] == byte)
        })
    }

    /// The registers that a signal interrupted, given the stack pointer with which its handler returns.
    pub fn interrupted(&mut self, sp: usize) -> Option<Registers> {
        const SAVED: usize = offset_of!(libc::ucontext_t, uc_mcontext);
        #[cfg(target_arch = "x86_64")]
        {
            let mut saved = |register: i32| self.word(sp.wrapping_add(SAVED + 8 * register as usize));
            Some(Registers { pc: saved(libc::REG_RIP)?, sp: saved(libc::REG_RSP)?, fp: saved(libc::REG_RBP)?, link: 0 })
        }
        #[cfg(target_arch = "aarch64")]
        {
            const X0: usize = size_of::<libc::siginfo_t>() + SAVED + offset_of!(libc::mcontext_t, regs);
            let mut saved = |register: usize| self.word(sp.wrapping_add(X0 + 8 * register));
            Some(Registers { pc: saved(32)?, sp: saved(31)?, fp: saved(29)?, link: saved(30)? })
        }
    }
}
