//! Amounts as text, and printing it.

use std::io::{self, ErrorKind, Write};

use crate::failure::{Cause, Failure};
use crate::text::counted;

/// Bytes in the largest unit that they fill.
pub fn amount(bytes: u64) -> String {
    match bytes.checked_ilog(1024).unwrap_or(0).min(4) {
        0 => counted(bytes, "byte", "bytes"),
        power => {
            let unit = ["KiB", "MiB", "GiB", "TiB"][power as usize - 1];
            format!("{:.1} {unit}", bytes as f64 / 1024f64.powi(power.cast_signed()))
        }
    }
}

/// Bytes, and the blocks that they are in.
pub fn in_blocks(bytes: u64, blocks: u64) -> String {
    format!("{} in {}", amount(bytes), counted(blocks, "block", "blocks"))
}

/// Writes to standard output, and answers whether anyone still reads it.
pub fn print(bytes: impl AsRef<[u8]>) -> Result<bool, Failure> {
    let mut out = io::stdout().lock();
    match out.write_all(bytes.as_ref()).and_then(|()| out.flush()) {
        Ok(()) => Ok(true),
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(false),
        Err(error) => Err(Failure::new(Cause::Setup, format!("cannot write to standard output: {error}"))),
    }
}
