//! Who is running, told without a system call: by the time of a report, a sandbox may kill for any.
#![allow(unsafe_code)]

use core::ffi::{CStr, c_char};
use core::ptr::with_exposed_provenance;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use arrayvec::ArrayVec;
use rustix::fs::{CWD, readlinkat_raw};
use s2alloc_linux::process::{auxiliary, keeping_errno, process_id};
use s2alloc_linux::syscall::syscall;

use crate::image;
use crate::os::once::SetOnce;
use crate::os::signals::is_sandboxed;

const LONGEST_PATH: usize = 512;

static PROCESS: AtomicUsize = AtomicUsize::new(0);
static BINARY: SetOnce<ArrayVec<u8, LONGEST_PATH>> = SetOnce::new();

static COMMAND_LINE: SetOnce<ArrayVec<u8, LONGEST_PATH>> = SetOnce::new();

/// Asks the kernel what the other functions tell. Call it at the start.
pub fn note() {
    PROCESS.store(process_id(), Relaxed);
    // If the loader was the command, the link leads to that.
    if BINARY.get().is_none() && (auxiliary(libc::AT_BASE) != 0 || !image::program_has_loader()) {
        let mut path = ArrayVec::from([0; LONGEST_PATH]);
        if let Ok(len @ ..LONGEST_PATH) = readlinkat_raw(CWD, c"/proc/self/exe", &mut path[..]) {
            path.truncate(len);
            BINARY.set(path);
        }
    }
}

/// Notes the new ID in the child of a fork, which is that of its only thread.
pub fn note_child() {
    PROCESS.store(thread(), Relaxed);
}

/// The ID of the process, as it was last noted.
pub fn process() -> usize {
    PROCESS.load(Relaxed)
}

/// The kernel's ID of this thread, which libc knows, and gives away in the number of the thread's clock.
pub fn thread() -> usize {
    let mut clock = -1;
    // SAFETY: the thread exists, and `clock` is writable.
    unsafe { libc::pthread_getcpuclockid(libc::pthread_self(), &mut clock) };
    !(clock >> 3) as usize
}

/// The milliseconds since 1970. The coarse clock is read from the kernel's shared page, whatever the hardware.
pub fn time() -> u64 {
    let mut now = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `now` is writable.
    keeping_errno(|| unsafe { libc::clock_gettime(libc::CLOCK_REALTIME_COARSE, &mut now) });
    now.tv_sec as u64 * 1000 + now.tv_nsec as u64 / 1_000_000
}

/// # Safety
/// `address` is zero, or that of a C string that lasts as long as the process.
unsafe fn text(address: usize) -> &'static [u8] {
    // SAFETY: the caller vouches for it.
    if address == 0 { &[] } else { unsafe { CStr::from_ptr(with_exposed_provenance::<c_char>(address)) }.to_bytes() }
}

/// The path that was executed, which may be a script's.
pub fn command() -> &'static [u8] {
    // SAFETY: the kernel puts it above the environment, where programs that rename themselves do not write.
    let path = unsafe { text(auxiliary(libc::AT_EXECFN)) };
    let is_indirect = path.is_empty() || path.starts_with(b"/proc/") || path.starts_with(b"/dev/fd/");
    BINARY.get().filter(|_| is_indirect).map_or(path, |binary| binary)
}

/// The path of the program's binary.
pub fn binary() -> &'static [u8] {
    BINARY.get().map_or_else(command, ArrayVec::as_slice)
}

/// The address of `argc` on the first stack. Every frame of the first thread lies below it.
pub fn arguments() -> Option<usize> {
    #[cfg(target_env = "gnu")]
    if image::program_has_loader() {
        unsafe extern "C" {
            static __libc_stack_end: usize;
        }
        // SAFETY: the loader sets it before any other code runs.
        return Some(unsafe { __libc_stack_end });
    }
    None
}

/// Lends `read` the program's first argument, or nothing where that cannot be found.
pub fn with_first_argument<R>(read: impl FnOnce(&[u8]) -> R) -> R {
    // SAFETY: `argv` follows `argc`, and ends with a null.
    read(arguments().map_or(&[], |argc| unsafe { text(with_exposed_provenance::<usize>(argc).add(1).read()) }))
}

/// Copies the start of the command line, which a program may later overwrite.
pub fn note_command_line() {
    // SAFETY: `argv` follows `argc`, and ends with a null.
    let argument = |index| arguments().map(|argc| unsafe { with_exposed_provenance::<usize>(argc).add(index).read() });
    // SAFETY: each is a C string.
    let words = (1..).map_while(|index| argument(index).filter(|&word| word != 0)).map(|word| unsafe { text(word) });
    let line = words.flat_map(|word| [&b" "[..], word]).skip(1).flatten().copied();
    COMMAND_LINE.set(line.take(LONGEST_PATH).collect());
}

/// The command line as it was noted, with a space between its words; or else the path that was executed.
pub fn command_line() -> &'static [u8] {
    COMMAND_LINE.get().filter(|line| !line.is_empty()).map_or_else(command, ArrayVec::as_slice)
}

/// The name of this thread. Unlike all else here this takes a system call, which a known sandbox is spared.
pub fn thread_name() -> Option<ArrayVec<u8, 16>> {
    let mut name = [0u8; 16];
    (!is_sandboxed()).then_some(())?;
    // SAFETY: the kernel writes up to 16 bytes.
    unsafe { syscall(libc::SYS_prctl, [libc::PR_GET_NAME as usize, name.as_mut_ptr() as usize]) }.ok()?;
    Some(name.into_iter().take_while(|&byte| byte != 0).collect())
}

/// What follows the last slash.
pub fn file_name(path: &[u8]) -> &[u8] {
    path.rsplit(|&byte| byte == b'/').next().unwrap_or(path)
}
