//! Response files, as clang reads them on Linux.

use std::ffi::OsString;
use std::mem;
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use rustix::fd::IntoRawFd;
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::io;

const SPACES: &[u8] = b" \t\r\n";

/// The text without its byte order mark, and in UTF-8 if it was in UTF-16.
fn decoded(contents: &[u8]) -> Vec<u8> {
    let from_utf16 = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        let units: Vec<_> = rest.as_chunks().0.iter().copied().map(unit).collect();
        String::from_utf16_lossy(&units).into_bytes()
    };
    match contents {
        [0xff, 0xfe, rest @ ..] => from_utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => from_utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => rest.to_vec(),
    }
}

/// The arguments in a file. Either kind of quote holds spaces, and a backslash escapes anywhere.
pub fn split(contents: &[u8]) -> Vec<OsString> {
    let (mut words, mut word, mut quote) = (Vec::new(), Vec::new(), None);
    let mut bytes = decoded(contents).into_iter();
    while let Some(byte) = bytes.next() {
        match (byte, quote) {
            (b'\\', _) => word.push(bytes.next().unwrap_or(byte)),
            (b'"' | b'\'', None) => quote = Some(byte),
            _ if quote == Some(byte) => quote = None,
            (_, None) if SPACES.contains(&byte) => words.push(mem::take(&mut word)),
            _ => word.push(byte),
        }
    }
    words.into_iter().chain([word]).filter(|word| !word.is_empty()).map(OsString::from_vec).collect()
}

/// An argument that names a new response file. That has no name to remove, and stays open for clang to inherit.
pub fn in_memory(words: &[OsString]) -> io::Result<OsString> {
    let mut text = Vec::new();
    for word in words {
        text.extend(word.as_bytes().iter().flat_map(|&byte| [b'\\', byte]));
        text.push(b'\n');
    }
    let file = memfd_create(c"arguments", MemfdFlags::empty())?;
    let mut rest = &text[..];
    while !rest.is_empty() {
        rest = &rest[io::retry_on_intr(|| io::write(&file, rest))?..];
    }
    Ok(format!("@/proc/self/fd/{}", file.into_raw_fd()).into())
}
