//! `buffers`: checked forms of libc's functions that hand a buffer to the kernel, which answers a guard with an error and no
//! signal; and of those that compare or search, whose reads may stay within a block's slack.
//!
//! Each checks its arguments, and then calls libc's with them as they are.
#![allow(unsafe_code)]

use core::ffi::CStr;
use core::mem::transmute;
use core::ptr::with_exposed_provenance;

use allocator::internal::calls::{is_on, quick_rooms, refuse_buffer, room};
use allocator::internal::{Key, notes};
use s2alloc_inspect::image::{Detour, detour_libc};
use s2alloc_linux::process::{errno, set_errno};

type Function = unsafe extern "C" fn(usize, usize, usize, usize, usize, usize) -> usize;
type Arguments = [usize; 6];

/// What a function does with the memory that its arguments name. The numbers are those of the arguments, a pointer first.
#[derive(Clone, Copy)]
enum Operand {
    /// It reads so many bytes.
    Reads(usize, usize),
    /// It may write so many.
    Writes(usize, usize),
    /// It reads the product of two arguments.
    ReadsItems(usize, usize, usize),
    /// It writes up to such a product, and answers with the items written. Asking for too many is no mistake.
    FillsItems(usize, usize, usize),
    /// It writes so many bytes, whatever its arguments.
    Fills(usize, Bytes),
    /// It may write as many elements of this size as an `int` says.
    WritesEach(usize, usize, Bytes),
    /// It reads a string.
    Text(usize),
    /// It reads up to a limit, or to the byte that an argument gives, or else to a NUL.
    Scans(usize, usize, Option<usize>),
    /// It compares two strings, up to a limit.
    Compares(usize, usize, usize),
    /// It reads, or if true writes, the buffers of so many `iovec`s.
    Vectors(usize, usize, bool),
    /// The same for those of a `msghdr`.
    Message(usize, bool),
}
use Operand::*;

#[derive(Clone, Copy)]
struct Bytes(usize);

const STAT: Bytes = Bytes(size_of::<libc::stat>());

macro_rules! functions {
    ($($($name:literal)+ => $operands:expr;)*) => {
        const FUNCTIONS: &[(&CStr, &[Operand])] = &[$($(($name, &$operands),)+)*];

        s2alloc_inspect::sealed! {
            static DETOURS: [Detour; FUNCTIONS.len()] = [$($(Detour::new($name, checked::<{ index_of($name) }> as *const ()),)+)*];
        }
    };
}

functions! {
    c"read" c"__read_chk" c"pread" c"pread64" c"__pread_chk" c"__pread64_chk" c"getdents64" => [Writes(1, 2)];
    c"recv" c"__recv_chk" c"recvfrom" c"__recvfrom_chk" => [Writes(1, 2)];
    c"write" c"pwrite" c"pwrite64" c"send" c"sendto" => [Reads(1, 2)];
    c"readv" c"preadv" c"preadv64" c"preadv2" c"preadv64v2" => [Vectors(1, 2, true)];
    c"writev" c"pwritev" c"pwritev64" c"pwritev2" c"pwritev64v2" => [Vectors(1, 2, false)];
    c"recvmsg" => [Message(1, true)];
    c"sendmsg" => [Message(1, false)];
    c"fwrite" c"fwrite_unlocked" => [ReadsItems(0, 1, 2)];
    c"fread" c"fread_unlocked" => [FillsItems(0, 1, 2)];
    c"__fread_chk" c"__fread_unlocked_chk" => [FillsItems(0, 2, 3)];
    c"getrandom" c"getentropy" c"getcwd" => [Writes(0, 1)];
    c"poll" c"ppoll" => [WritesEach(0, 1, Bytes(size_of::<libc::pollfd>()))];
    c"epoll_wait" c"epoll_pwait" => [WritesEach(1, 2, Bytes(size_of::<libc::epoll_event>()))];
    c"pipe" c"pipe2" => [Fills(0, Bytes(2 * size_of::<libc::c_int>()))];
    c"readlink" => [Text(0), Writes(1, 2)];
    c"readlinkat" => [Text(1), Writes(2, 3)];
    c"stat" c"stat64" c"lstat" c"lstat64" => [Text(0), Fills(1, STAT)];
    c"fstat" c"fstat64" => [Fills(1, STAT)];
    c"fstatat" c"fstatat64" => [Text(1), Fills(2, STAT)];
    c"open" c"open64" c"__open_2" c"__open64_2" c"fopen" c"fopen64" c"opendir" c"access" => [Text(0)];
    c"chdir" c"mkdir" c"rmdir" c"unlink" c"remove" c"chmod" => [Text(0)];
    c"openat" c"openat64" c"unlinkat" => [Text(1)];
    c"rename" c"link" c"symlink" => [Text(0), Text(1)];
    c"memcmp" c"bcmp" c"__memcmpeq" => [Reads(0, 2), Reads(1, 2)];
    c"memmem" => [Reads(0, 1), Reads(2, 3)];
    c"memrchr" => [Reads(0, 2)];
    c"memchr" => [Scans(0, 2, Some(1))];
    c"strnlen" c"strndup" => [Scans(0, 1, None)];
    c"strncmp" => [Compares(0, 1, 2)];
}

const fn index_of(name: &CStr) -> usize {
    let mut index = 0;
    while !FUNCTIONS[index].0.to_bytes().eq_ignore_ascii_case(name.to_bytes()) {
        index += 1;
    }
    index
}

/// Puts the checks in force, if they are asked for.
pub fn start() {
    // SAFETY: each calls libc's. No other code has run yet.
    if is_on(Key::Buffers) && !unsafe { detour_libc(&DETOURS) } {
        let cause = "another library has replaced some of those functions, or libc's symbols cannot be changed";
        notes::say_off_if_on(Key::Buffers, cause);
    }
}

/// The bytes from `pointer` to the end of its live block. Outside the heap there is no end.
#[inline(always)]
fn room_at(pointer: usize) -> usize {
    quick_rooms([pointer], true)[0].unwrap_or_else(|| room(pointer, true))
}

#[inline(always)]
fn need(name: &'static CStr, pointer: usize, bytes: usize, is_write: bool) -> bool {
    let fits = bytes <= room_at(pointer);
    if !fits {
        refuse_buffer(name, pointer, bytes, is_write);
    }
    fits
}

/// Checks a read that ends at `byte`, or after `limit` bytes.
#[inline(always)]
fn scan(name: &'static CStr, pointer: usize, limit: usize, byte: u8) {
    let room = room_at(pointer);
    // SAFETY: these bytes are a live block's.
    if room < limit && unsafe { libc::memchr(with_exposed_provenance(pointer), byte.into(), room) }.is_null() {
        refuse_buffer(name, pointer, room + 1, false);
    }
}

/// # Safety
/// The array has so many elements, unless it is in the heap.
unsafe fn vectors(name: &'static CStr, array: usize, count: usize, is_write: bool) {
    // The kernel refuses any other count.
    if array != 0 && count <= libc::UIO_MAXIOV as usize && need(name, array, count * size_of::<libc::iovec>(), false) {
        for index in 0..count {
            // SAFETY: the caller vouches for it, or it has just been checked.
            let vector = unsafe { with_exposed_provenance::<libc::iovec>(array).add(index).read_unaligned() };
            need(name, vector.iov_base.addr(), vector.iov_len, is_write);
        }
    }
}

/// # Safety
/// The arguments are fit for the function, but for the bounds of blocks.
#[inline(always)]
unsafe fn check(name: &'static CStr, operand: Operand, at: Arguments) {
    let int = |index: usize| usize::try_from(at[index] as i32).unwrap_or(0);
    match operand {
        Reads(pointer, bytes) => _ = need(name, at[pointer], at[bytes], false),
        Writes(pointer, bytes) => _ = need(name, at[pointer], at[bytes], true),
        ReadsItems(pointer, size, count) => _ = need(name, at[pointer], at[size].saturating_mul(at[count]), false),
        FillsItems(..) => {}
        Fills(pointer, Bytes(bytes)) => _ = need(name, at[pointer], bytes, true),
        WritesEach(pointer, count, Bytes(bytes)) => _ = need(name, at[pointer], int(count) * bytes, true),
        Text(pointer) => scan(name, at[pointer], usize::MAX, 0),
        Scans(pointer, limit, byte) => scan(name, at[pointer], at[limit], byte.map_or(0, |byte| at[byte] as u8)),
        Compares(one, other, limit) => {
            let (room, shorter) = (room_at(at[one]), at[one]).min((room_at(at[other]), at[other]));
            let [one, other] = [at[one], at[other]].map(with_exposed_provenance);
            // SAFETY: both strings have so many bytes, or end sooner.
            if room < at[limit] && unsafe { libc::strncmp(one, other, room) } == 0 {
                scan(name, shorter, at[limit], 0);
            }
        }
        // SAFETY: the caller vouches for the array.
        Vectors(array, count, is_write) => unsafe { vectors(name, at[array], int(count), is_write) },
        Message(header, is_write) if at[header] != 0 && need(name, at[header], size_of::<libc::msghdr>(), false) => {
            // SAFETY: the caller vouches for the header and its array.
            unsafe {
                let header = with_exposed_provenance::<libc::msghdr>(at[header]).read_unaligned();
                need(name, header.msg_control.addr(), header.msg_controllen, is_write);
                vectors(name, header.msg_iov.addr(), header.msg_iovlen, is_write);
            }
        }
        Message(..) => {}
    }
}

unsafe extern "C" fn checked<const INDEX: usize>(a: usize, b: usize, c: usize, d: usize, e: usize, f: usize) -> usize {
    let ((name, operands), at) = (const { FUNCTIONS[INDEX] }, [a, b, c, d, e, f]);
    // SAFETY: these are the caller's arguments, for the function that it meant. None of those takes any but integers and
    // pointers, nor more than six.
    unsafe {
        operands.iter().for_each(|&operand| check(name, operand, at));
        let original = transmute::<usize, Function>(DETOURS[INDEX].original());
        if let &[FillsItems(pointer, size, count)] = operands
            && let (room, wanted) = (room_at(at[pointer]), at[size].saturating_mul(at[count]))
            && room < wanted
        {
            let before = errno();
            set_errno(0);
            let items = original(a, b, c, d, e, f);
            if items * at[size] > room || errno() == libc::EFAULT {
                refuse_buffer(name, at[pointer], wanted, true);
            }
            if errno() == 0 {
                set_errno(before);
            }
            return items;
        }
        original(a, b, c, d, e, f)
    }
}
