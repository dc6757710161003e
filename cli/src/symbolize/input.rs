//! Splits a log into lines, however it is stored.

use std::io::{self, BufRead, BufReader, Cursor, Read};

use flate2::read::MultiGzDecoder;

use crate::text::{decoded, escaped, is_utf16};

/// A longer line is taken in pieces. No report comes near it, however often it has been quoted.
pub const LONGEST_LINE: usize = 1 << 20;

const GZIP: &[u8] = b"\x1f\x8b";
/// How other formats start, and the command that makes text of each.
const UNREADABLE: [(&[u8], &str, &str); 6] = [
    (b"\x28\xb5\x2f\xfd", "compressed by zstd", "zstdcat"),
    (b"\xfd7zXZ\0", "compressed by xz", "xzcat"),
    (b"BZh", "compressed by bzip2", "bzcat"),
    (b"\x04\x22\x4d\x18", "compressed by lz4", "lz4cat"),
    (b"PK\x03\x04", "a zip archive", "unzip -p"),
    (b"LPKSHHRH", "a binary journal", "journalctl --all --file"),
];

/// The first bytes of `input`, and all of it.
fn peek(mut input: Box<dyn Read>) -> io::Result<(Vec<u8>, Box<dyn Read>)> {
    let mut start = Vec::new();
    input.by_ref().take(8).read_to_end(&mut start)?;
    Ok((start.clone(), Box::new(Cursor::new(start).chain(input))))
}

fn as_text(input: Box<dyn Read>) -> io::Result<Box<dyn Read>> {
    let (mut start, mut input) = peek(input)?;
    if start.starts_with(GZIP) {
        (start, input) = peek(Box::new(MultiGzDecoder::new(input)))?;
    }
    if let Some((_, format, command)) = UNREADABLE.iter().find(|(magic, ..)| start.starts_with(magic)) {
        return Err(io::Error::other(format!("it is {format}; use `{command} FILE | s2alloc symbolize`")));
    }
    if is_utf16(&start) {
        let mut file = Vec::new();
        input.read_to_end(&mut file)?;
        return Ok(Box::new(Cursor::new(decoded(&file))));
    }
    Ok(input)
}

/// Gives each line without its newline, and whether it had one. What came before an error is given too.
///
/// A NUL also ends a line: a crash of the machine leaves a run of them, and syslog's streams have one after each message.
pub fn each_line(input: Box<dyn Read>, mut take: impl FnMut(&str, bool)) -> io::Result<()> {
    let mut input = BufReader::new(as_text(input)?);
    let mut line = Vec::new();
    loop {
        line.clear();
        let read = input.by_ref().take(LONGEST_LINE as u64).read_until(b'\n', &mut line);
        for piece in line.split(|&byte| byte == 0).filter(|piece| !piece.is_empty()) {
            let whole = piece.strip_suffix(b"\n");
            take(&escaped(whole.unwrap_or(piece)), whole.is_some());
        }
        if read? == 0 {
            return Ok(());
        }
    }
}
