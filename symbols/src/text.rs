//! Bytes as text that is safe to print, and back.

use std::borrow::Cow;
use std::fmt::Write;

/// Bytes as text, with `\xNN` for each that is not UTF-8, as the allocator writes them.
pub fn escaped(bytes: &[u8]) -> Cow<'_, str> {
    if let Ok(text) = str::from_utf8(bytes) {
        return text.into();
    }
    let mut text = String::new();
    for chunk in bytes.utf8_chunks() {
        text += chunk.valid();
        push_escapes(&mut text, chunk.invalid());
    }
    text.into()
}

fn push_escapes(text: &mut String, bytes: &[u8]) {
    bytes.iter().for_each(|byte| _ = write!(text, "\\x{byte:02x}"));
}

/// The bytes that a text with `\xNN` in it stands for.
pub fn unescaped(mut text: &str) -> Vec<u8> {
    let mut bytes = Vec::new();
    while let Some((before, after)) = text.split_once("\\x") {
        bytes.extend(before.bytes());
        let byte =
            after.get(..2).filter(|digits| is_hex(digits)).and_then(|digits| u8::from_str_radix(digits, 16).ok());
        match byte {
            Some(byte) => bytes.push(byte),
            None => bytes.extend(b"\\x"),
        }
        text = &after[if byte.is_some() { 2 } else { 0 }..];
    }
    bytes.extend(text.bytes());
    bytes
}

pub fn is_hex(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|digit| digit.is_ascii_hexdigit())
}

/// One line with `\xNN` for whatever would steer a terminal, break the line or reorder it, or that XML forbids.
pub fn printable(line: &str) -> String {
    let mut text = String::new();
    for letter in line.chars() {
        if letter.is_control()
            || matches!(letter, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}')
        {
            push_escapes(&mut text, letter.encode_utf8(&mut [0; 4]).as_bytes());
        } else {
            text.push(letter);
        }
    }
    text
}

/// A name on one line, as a report has it: control characters, backslashes and what is not UTF-8 become `\xNN`.
pub fn one_line(name: &[u8]) -> String {
    name.split(|&byte| byte == b'\\').map(|part| printable(&escaped(part))).collect::<Vec<_>>().join("\\x5c")
}
