//! What the C library's best-known functions do with their arguments.

use crate::llvm::Function;
use crate::runtime::Direction::{self, Read, Write};

/// How much a function is sure to touch, with the arguments that say so.
#[derive(Clone, Copy)]
pub enum Extent {
    /// A string's first byte.
    First,
    /// The first byte, unless this argument is 0.
    UpTo(usize),
    /// As many bytes as this argument says.
    Bytes(usize),
    /// The product of two arguments.
    Items(usize, usize),
    /// It is a format of `printf`, and the values follow it.
    Format,
}
use Extent::*;

/// An argument that is a pointer, and what is done there.
pub type Operand = (usize, Direction, Extent);

/// The name of a function that this module does not define.
fn name(function: Function<'_>) -> Option<String> {
    let is_foreign = !function.has_body() || function.is_only_for_inlining();
    is_foreign.then(|| String::from_utf8(function.value().name()).ok())?
}

/// Functions that touch nothing but their operands. `_FORTIFY_SOURCE` only adds an argument at their end.
fn of_string_function(name: &str) -> Option<&'static [Operand]> {
    Some(match name.strip_prefix("__").and_then(|name| name.strip_suffix("_chk")).unwrap_or(name) {
        "memcpy" | "memmove" | "mempcpy" => &[(1, Read, Bytes(2)), (0, Write, Bytes(2))],
        "bcopy" => &[(0, Read, Bytes(2)), (1, Write, Bytes(2))],
        "memset" => &[(0, Write, Bytes(2))],
        "bzero" | "explicit_bzero" => &[(0, Write, Bytes(1))],
        "memcmp" | "bcmp" => &[(0, Read, Bytes(2)), (1, Read, Bytes(2))],
        "memchr" | "memrchr" | "wmemchr" => &[(0, Read, UpTo(2))],
        "memccpy" => &[(1, Read, UpTo(3)), (0, Write, UpTo(3))],
        "strlen" | "wcslen" | "strchr" | "strrchr" | "strchrnul" | "rawmemchr" => &[(0, Read, First)],
        "atoi" | "atol" | "atoll" | "strtol" | "strtoul" | "strtoll" | "strtoull" => &[(0, Read, First)],
        "strnlen" => &[(0, Read, UpTo(1))],
        "strcmp" | "strcasecmp" | "strcoll" | "wcscmp" => &[(0, Read, First), (1, Read, First)],
        "strstr" | "strcasestr" | "strspn" | "strcspn" | "strpbrk" => &[(0, Read, First), (1, Read, First)],
        "strncmp" | "strncasecmp" | "wmemcmp" => &[(0, Read, UpTo(2)), (1, Read, UpTo(2))],
        "strcpy" | "stpcpy" | "strcat" | "wcscpy" => &[(1, Read, First), (0, Write, First)],
        "strncpy" | "stpncpy" => &[(1, Read, UpTo(2)), (0, Write, Bytes(2))],
        "strncat" | "wmemcpy" | "wmemmove" => &[(1, Read, UpTo(2)), (0, Write, UpTo(2))],
        "strlcpy" | "strlcat" => &[(1, Read, First), (0, Write, UpTo(2))],
        _ => return None,
    })
}

fn of_other_function(name: &str) -> &'static [Operand] {
    match name {
        "strdup" | "puts" | "fputs" | "fputs_unlocked" => &[(0, Read, First)],
        "strndup" => &[(0, Read, UpTo(1))],
        "fwrite" | "fwrite_unlocked" => &[(0, Read, Items(1, 2))],
        "fread" | "fread_unlocked" => &[(0, Write, Items(1, 2))],
        "__fread_chk" => &[(0, Write, Items(2, 3))],
        "fgets" => &[(0, Write, UpTo(1))],
        "__fgets_chk" => &[(0, Write, UpTo(2))],
        "write" | "pwrite" | "pwrite64" | "send" | "sendto" => &[(1, Read, Bytes(2))],
        "read" | "pread" | "pread64" | "recv" | "recvfrom" => &[(1, Write, Bytes(2))],
        "__read_chk" | "__pread_chk" | "__pread64_chk" | "__recv_chk" => &[(1, Write, Bytes(2))],
        // What the compiler calls for an atomic that is too large for the CPU.
        "__atomic_load" => &[(1, Read, Bytes(0)), (2, Write, Bytes(0))],
        "__atomic_store" => &[(2, Read, Bytes(0)), (1, Write, Bytes(0))],
        "__atomic_exchange" => &[(2, Read, Bytes(0)), (1, Write, Bytes(0)), (3, Write, Bytes(0))],
        "__atomic_compare_exchange" => &[(2, Read, Bytes(0)), (3, Read, Bytes(0)), (1, Write, Bytes(0))],
        "printf" => &[(0, Read, Format)],
        "fprintf" | "dprintf" | "asprintf" | "__printf_chk" => &[(1, Read, Format)],
        "__fprintf_chk" | "__dprintf_chk" | "__asprintf_chk" => &[(2, Read, Format)],
        "sprintf" => &[(1, Read, Format), (0, Write, First)],
        "__sprintf_chk" => &[(3, Read, Format), (0, Write, First)],
        "snprintf" => &[(2, Read, Format), (0, Write, UpTo(1))],
        "__snprintf_chk" => &[(4, Read, Format), (0, Write, UpTo(1))],
        "vsnprintf" | "__vsnprintf_chk" => &[(0, Write, UpTo(1))],
        _ => &[],
    }
}

pub fn operands(function: Function<'_>) -> &'static [Operand] {
    name(function).map_or(&[], |name| of_string_function(&name).unwrap_or_else(|| of_other_function(&name)))
}

/// Whether it neither calls the allocator nor waits for another thread.
pub fn is_self_contained(function: Function<'_>) -> bool {
    name(function).is_some_and(|name| of_string_function(&name).is_some())
}

/// Whether its result is a new block, or null.
pub fn is_allocator(function: Function<'_>) -> bool {
    name(function).is_some_and(|name| ["malloc", "calloc", "realloc", "_Znwm", "_Znam"].contains(&&*name))
}

pub fn never_allocates(function: Function<'_>) -> bool {
    let frees = |name: String| name == "free" || name.starts_with("_ZdlPv") || name.starts_with("_ZdaPv");
    is_self_contained(function) || name(function).is_some_and(frees)
}

/// The values that a format of `printf` is sure to read as strings, counted from 0.
///
/// It stops at the first conversion that it does not know, as the rest could not be matched to their values.
pub fn strings_in_format(format: &[u8]) -> Vec<usize> {
    let (mut strings, mut next, mut rest) = (Vec::new(), 0, format);
    while let Some(start) = rest.iter().position(|&byte| byte == b'%') {
        rest = &rest[start + 1..];
        let (details, tail) =
            rest.split_at(rest.iter().take_while(|byte| b"#0123456789-+ '.*hlLqjzt".contains(byte)).count());
        next += details.iter().filter(|&&byte| byte == b'*').count();
        match tail.first() {
            Some(b'%' | b'm') => {}
            Some(conversion) if b"diouxXeEfFgGaAcspn".contains(conversion) => {
                // A precision may be 0, and then nothing is read.
                if *conversion == b's' && !details.contains(&b'.') {
                    strings.push(next);
                }
                next += 1;
            }
            _ => break,
        }
        rest = &tail[1..];
    }
    strings
}
